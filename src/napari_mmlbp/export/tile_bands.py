"""Which bands exported tiles hold, in which order, and whether they keep their names."""

import re
from collections.abc import Iterable, Iterator, Sequence

from napari_mmlbp.core.cube import Cube
from napari_mmlbp.export.tile_choice import TileOptions
from napari_mmlbp.export.tile_pixels import TileWriter
from napari_mmlbp.features.input_spec import stain_names
from napari_mmlbp.project.images import ImageEntry
from napari_mmlbp.project.project import Project


class Cutter:
    """Makes the `TileWriter` of each image."""

    def __init__(
        self, project: Project, entries: Sequence[ImageEntry], options: TileOptions
    ) -> None:
        self._project, self._options = project, options
        self._first = self._open(entries[0])
        self._named = not options.anonymise or _are_anonymous(entries, map(self._open, entries))

    def _open(self, entry: ImageEntry) -> Cube:
        image = self._project.cubes.image(entry.id)
        if isinstance(image, Cube):
            return image
        return (image.stored() if self._options.raw else image).open()

    @property
    def _loses_stains(self) -> bool:
        return not self._named and self._first.wavelengths is None and bool(_stains(self._first))

    def chosen_in_first(self) -> tuple[int, ...] | None:
        """The project's chosen bands as indices into the first image, if any are chosen."""
        return self._project.bands_in(self._first)

    def _chosen(self, cube: Cube) -> list[int]:
        """The chosen bands of `cube`, in the order in which the first image stores them."""
        pairs = zip(self.chosen_in_first() or (), self._project.bands_in(cube) or (), strict=True)
        return [own for _, own in sorted(pairs)]

    def writer(self, entry: ImageEntry) -> TileWriter:
        cube = self._open(entry)
        bands = self._chosen(cube) if self._options.chosen_bands else None
        order, stains = _stains(self._first), _stains(cube)
        if self._loses_stains and set(order) == set(stains):  # only their order tells them apart
            bands = sorted(bands or range(cube.bands), key=lambda band: order.index(stains[band]))
        return TileWriter(cube, bands, named=self._named, png=self._options.png)

    def notes(self) -> Iterator[str]:
        if self._loses_stains and not self._options.png:
            yield (
                "Band names are left out, as they might name a patient; they stay if two or more "
                f"cases share them. The bands' order is: {', '.join(self._first.band_names or ())}."
            )


def _are_anonymous(entries: Sequence[ImageEntry], cubes: Iterable[Cube]) -> bool:
    """Whether the band names are the same for several patients, and so tell nothing of one."""
    cases = {entry.case.casefold() for entry in entries if entry.case}
    panels = {frozenset(_stains(cube)) for cube in cubes}
    if len(cases) < 2 or len(panels) > 1:
        return False
    return cases.isdisjoint(word for name in panels.pop() for word in re.split("[ _]", name))


def _stains(cube: Cube) -> list[str]:
    return [name.casefold() for name in stain_names(cube) or ()]
