"""MMLBP made indifferent to lamp and stain strength, and carried to the scale of glands."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from pydantic import Field

from napari_mmlbp.learn.families.family import Block, Family, Patch, merged_labels
from napari_mmlbp.learn.families.lbp import CODES, Radii
from napari_mmlbp.texture.tissue.filters import merged, standardise
from napari_mmlbp.texture.tissue.pyramid import pyramid_histograms

_SMALLEST_LEVEL = 12


class PyramidMmlbp(Family):
    """One member: square-rooted histograms of standardised bands, halved again and again."""

    kind: Literal["pyramid-mmlbp"] = "pyramid-mmlbp"
    radii: Radii = (1, 2)
    most_levels: int = Field(default=5, ge=1, le=8)
    most_bands: int = Field(default=4, ge=1)

    def _levels(self, size: int) -> range:
        return range(min(self.most_levels, (size // _SMALLEST_LEVEL).bit_length()))

    def blocks(self, bands: Sequence[str], size: int) -> list[Block]:
        names = [
            f"at {2**level} px radius {radius} {band} code {code}"
            for level in self._levels(size)
            for radius in self.radii
            for band in merged_labels(bands, self.most_bands)
            for code in range(CODES)
        ]
        return [Block("MMLBP", names)]

    def describe(self, patch: Patch) -> np.ndarray:
        bands = merged(patch.values, self.most_bands)
        standardise(bands)
        levels = len(self._levels(bands.shape[-1]))
        return np.sqrt(pyramid_histograms(bands, levels, np.array(self.radii)))
