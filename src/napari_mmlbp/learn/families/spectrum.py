"""The shape of a tile's spectrum, whatever its brightness."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from pydantic import Field

from napari_mmlbp.learn.families.family import Block, Family, Patch, merged_labels
from napari_mmlbp.texture.tissue.filters import merged, standardise

_SAMPLES_A_SIDE = 48
_MEASURES = ("level", "contrast", "likeness to the other bands")


class Spectrum(Family):
    """One member: each band's level and contrast beside the others', and how it follows them."""

    kind: Literal["spectrum"] = "spectrum"
    most_bands: int = Field(default=64, ge=1)

    def blocks(self, bands: Sequence[str], size: int) -> list[Block]:
        if len(bands) == 1:
            return []
        labels = merged_labels(bands, self.most_bands)
        return [Block("Spectrum", [f"{band} {what}" for what in _MEASURES for band in labels])]

    def describe(self, patch: Patch) -> np.ndarray:
        if len(patch.values) == 1:
            return np.empty(0)
        step = max(patch.values.shape[-1] // _SAMPLES_A_SIDE, 1)
        bands = merged(patch.values[:, ::step, ::step], self.most_bands)
        sizes = np.abs(standardise(bands).T)
        level, spread = np.log(sizes + 1e-3 * sizes.max() + 1e-30)
        flat = bands.reshape(len(bands), -1)
        likeness = flat @ flat.mean(axis=0) / flat.shape[1]
        return np.array([level - level.mean(), spread - level, likeness])
