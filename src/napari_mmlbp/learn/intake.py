"""What a model needs of a cube, and how a cube's pixels become the model's tiles."""

from collections.abc import Sequence
from typing import Annotated, Self

import numpy as np
from PIL import Image
from pydantic import BaseModel, ConfigDict, Field, model_validator

from napari_mmlbp.cube import Cube
from napari_mmlbp.errors import InputError
from napari_mmlbp.learn import band_names
from napari_mmlbp.learn.band_names import stain_names

SMALLEST_TILE, LARGEST_TILE = 32, 1024
SAME_PIXEL_SIZE = 1.02
MOST_ENLARGEMENT, MOST_REDUCTION = 4, 16
_WIDEST_TOLERANCE_NM = 5


class Band(BaseModel):
    """A band that the model uses."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    label: str
    index: int = Field(ge=0)
    """Its place in the training cubes; it counts only where neither `nm` nor `name` can."""
    nm: float | None
    name: str | None
    """As `band_names.shareable` gives it."""
    low: float
    high: float

    def named(self, name: str) -> "Band":
        """This band under a shareable name, which is also its label if it is readable."""
        label = name if band_names.is_readable(name) else f"band {self.index + 1}"
        return self.model_copy(update={"name": name, "label": label})


class Intake(BaseModel):
    """The bands, scale and calibration that a model was trained on."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    ranges: tuple[Annotated[tuple[Band, ...], Field(min_length=1)], ...] = Field(min_length=1)
    """The spectral ranges, each by rising wavelength."""
    cube_bands: int
    tolerance: float
    """How far, in nm, a cube's band may lie from the model's."""
    rgb: bool
    calibrated: bool
    tile_size: int = Field(ge=SMALLEST_TILE, le=LARGEST_TILE)
    pixel_size: float | None = Field(gt=0)

    @model_validator(mode="after")
    def _bands_agree(self) -> Self:
        if len({band.nm is None for band in self.bands}) > 1:
            raise ValueError("only some bands have a wavelength")
        if max(band.index for band in self.bands) >= self.cube_bands:
            raise ValueError("a band lies beyond the cube")
        if any(band.low > band.high for band in self.bands):
            raise ValueError("a band's span of values is reversed")
        return self

    def without_private_names(self) -> "Intake":
        """The same bands under shareable names, for a model file that holds whole band names."""
        names = [band.name for band in self.bands if band.name]
        if band_names.are_shareable(names):
            return self
        safe = dict(zip(names, band_names.shareable(names), strict=True))
        ranges = tuple(
            tuple(band.named(safe[band.name]) if band.name else band for band in bands)
            for bands in self.ranges
        )
        return self.model_copy(update={"ranges": ranges})

    @property
    def bands(self) -> list[Band]:
        return [band for bands in self.ranges for band in bands]

    @property
    def wavelengths(self) -> np.ndarray | None:
        return None if self.bands[0].nm is None else np.array([band.nm for band in self.bands])

    def match(self, cube: Cube) -> list[int]:
        """The cube's index of each of the model's bands. Refuses a cube that does not fit."""
        if cube.calibrated != self.calibrated:
            raise InputError(
                f"{cube.name}: is calibrated, but the model learned from uncalibrated images. "
                "Switch the calibration off, or train on calibrated images."
                if cube.calibrated
                else f"{cube.name}: is not calibrated, but the model learned from calibrated "
                "images. Give white and dark references, or a patch of bare glass."
            )
        indices = self.locate(cube)
        if bad := [cube.band_label(index) for index in indices if index in cube.bad_bands]:
            raise InputError(f"{cube.name}: marks {_some(bad)} as bad, but the model needs them.")
        return indices

    def locate(self, cube: Cube) -> list[int]:
        """`match`, looking at wavelengths, names and the band count alone."""
        wanted = self.wavelengths
        return self._by_position(cube) if wanted is None else self._by_wavelength(cube, wanted)

    def _by_wavelength(self, cube: Cube, wanted: np.ndarray) -> list[int]:
        if cube.wavelengths is None:
            raise InputError(
                f"{cube.name}: has {_kind(cube.bands, cube.rgb)} and no wavelengths, but the model "
                f"needs {_span(wanted)}. Give the wavelengths if you know them."
            )
        gaps = np.abs(wanted[:, None] - cube.wavelengths)
        indices = []
        for row in gaps:  # one by one, since two joined cubes may share a wavelength
            indices.append(nearest := int(row.argmin()) if row.min() <= self.tolerance else -1)
            if nearest >= 0:
                gaps[:, nearest] = np.inf
        if missing := [band.label for band, i in zip(self.bands, indices, strict=True) if i < 0]:
            raise InputError(
                f"{cube.name}: lacks the wavelengths {_some(missing)}. "
                f"The model needs {_span(wanted)}; the cube has {_span(cube.wavelengths)}."
            )
        return indices

    def _by_position(self, cube: Cube) -> list[int]:
        needed = _kind(self.cube_bands, self.rgb)
        if cube.bands != self.cube_bands:
            has = _kind(cube.bands, cube.rgb)
            raise InputError(f"{cube.name}: has {has}, but the model needs {needed}.")
        if self.rgb and not cube.rgb and cube.wavelengths is not None:
            raise InputError(
                f"{cube.name}: has {_span(cube.wavelengths)}, but the model needs {needed}."
            )
        theirs, ours = (
            stain_names(cube) and cube.band_names,
            [band.name or "" for band in self.bands],
        )
        if not theirs or not all(ours):
            return [band.index for band in self.bands]
        found = band_names.find_bands(ours, theirs)
        if missing := [
            band.label if band.label == band.name else f"like {band.label} of the training images"
            for band, index in zip(self.bands, found, strict=True)
            if index is None
        ]:
            raise InputError(
                f"{cube.name}: has no band named {_some(missing)}, as the model needs."
            )
        return [index for index in found if index is not None]

    def window_size(self, cube: Cube) -> int:
        """The side, in the cube's pixels, of the tissue that one tile of the model shows."""
        if not (self.pixel_size and cube.pixel_size):
            return self.tile_size
        ratio = self.pixel_size / cube.pixel_size
        if not 1 / MOST_ENLARGEMENT <= ratio <= MOST_REDUCTION:
            raise InputError(
                f"{cube.name}: its pixel size of {cube.pixel_size:.3g} µm is too far from the "
                f"model's {self.pixel_size:.3g} µm. Check it, or train at this magnification."
            )
        same = 1 / SAME_PIXEL_SIZE <= ratio <= SAME_PIXEL_SIZE
        return self.tile_size if same else round(self.tile_size * ratio)

    def resampled(self, values: np.ndarray, side: int) -> np.ndarray:
        """A model tile from the middle `side` pixels of a window; a short one is mirrored out."""
        extra = [length - side for length in values.shape[1:]]
        y, x = (max(length, 0) // 2 for length in extra)
        values = values[:, y : y + side, x : x + side]
        if min(extra) < 0:
            values = np.pad(values, [(0, 0), *((0, max(-n, 0)) for n in extra)], "symmetric")
        return values if side == self.tile_size else resize(values, self.tile_size)


def resize(values: np.ndarray, side: int) -> np.ndarray:
    """`(band, y, x)` values at `side` pixels square, without aliasing."""
    bands = (Image.fromarray(band) for band in np.ascontiguousarray(values, np.float32))
    return np.array([band.resize((side, side), Image.Resampling.LANCZOS) for band in bands])


def tolerance_for(wavelengths: np.ndarray | None) -> float:
    """A third of the usual step between bands, and at most 5 nm."""
    steps = np.diff(np.unique(wavelengths)) if wavelengths is not None else np.empty(0)
    return round(
        float(min(np.median(steps) / 3 if steps.size else np.inf, _WIDEST_TOLERANCE_NM)), 3
    )


def _kind(bands: int, rgb: bool) -> str:
    return "the 3 bands of an RGB picture" if rgb else f"{bands} band{'s' * (bands != 1)}"


def _span(wavelengths: np.ndarray) -> str:
    return f"{_kind(len(wavelengths), False)} at {wavelengths.min():.5g}-{wavelengths.max():.5g} nm"


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:4]) + (f" and {len(names) - 4} more" if len(names) > 4 else "")
