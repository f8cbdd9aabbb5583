"""Which bands exported tiles hold, in which order, and whether they keep their names."""

import re
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from napari_mmlbp.cube import Cube
from napari_mmlbp.errors import InputError
from napari_mmlbp.export.tile_choice import TileOptions
from napari_mmlbp.export.tile_pixels import TileWriter
from napari_mmlbp.learn.intake import stain_names
from napari_mmlbp.review.cubes import Entry
from napari_mmlbp.review.project import Project


class Cutter:
    """Makes the `TileWriter` of each image. As in training, chosen bands are the first image's."""

    def __init__(self, project: Project, entries: Sequence[Entry], options: TileOptions) -> None:
        self._project, self._options = project, options
        self._first = self._open(entries[0])
        self._named = not options.anonymise or _are_anonymous(entries, map(self._open, entries))

    def _open(self, entry: Entry) -> Cube:
        image = self._project.cubes.image(entry.id)
        if isinstance(image, Cube):
            return image
        return (image.stored() if self._options.raw else image).open()

    @property
    def _loses_stains(self) -> bool:
        return not self._named and self._first.wavelengths is None and bool(_stains(self._first))

    def writer(self, entry: Entry) -> TileWriter:
        cube, bands = self._open(entry), None
        if self._options.chosen_bands:
            bands = _matching(self._first, cube, sorted(self._project.settings.bands or ()))
        elif self._loses_stains and cube.bands == self._first.bands:  # then only the order is left
            bands = _matching(self._first, cube, range(cube.bands))
        return TileWriter(cube, bands, named=self._named, png=self._options.png)

    def notes(self) -> Iterator[str]:
        if self._loses_stains and not self._options.png:
            yield (
                "Band names are left out, as they might name a patient; they stay if two or more "
                f"cases share them. The bands' order is: {', '.join(self._first.band_names or ())}."
            )


def _matching(first: Cube, cube: Cube, bands: Sequence[int]) -> list[int]:
    """Where `bands` of the `first` image lie in `cube`, which may store them in another order."""
    if max(bands) >= cube.bands:
        raise InputError(
            f"{cube.name} has {cube.bands} bands, and band {max(bands) + 1} is chosen."
        )
    if first.bands != cube.bands:
        return list(bands)
    if first.wavelengths is not None and cube.wavelengths is not None:
        ours, theirs = (
            np.argsort(nm, kind="stable") for nm in (first.wavelengths, cube.wavelengths)
        )
        return theirs[np.argsort(ours)][list(bands)].tolist()
    wanted, stored = _stains(first), _stains(cube)
    if wanted and set(wanted) == set(stored):
        return [stored.index(wanted[band]) for band in bands]
    return list(bands)


def _are_anonymous(entries: Sequence[Entry], cubes: Iterable[Cube]) -> bool:
    """Whether the band names are the same for several patients, and so tell nothing of one."""
    cases = {entry.case.casefold() for entry in entries if entry.case}
    panels = {frozenset(_stains(cube)) for cube in cubes}
    if len(cases) < 2 or len(panels) > 1:
        return False
    return cases.isdisjoint(word for name in panels.pop() for word in re.split("[ _]", name))


def _stains(cube: Cube) -> list[str]:
    return [name.casefold() for name in stain_names(cube) or ()]
