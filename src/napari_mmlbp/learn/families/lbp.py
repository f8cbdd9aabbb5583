"""Local binary pattern histograms, as the papers use them."""

from collections.abc import Sequence
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from napari_mmlbp.learn.families.family import Block, Family, Patch
from napari_mmlbp.texture.lbp import mmlbp_histograms

Radii = Annotated[
    tuple[Annotated[int, Field(ge=1, le=15)], ...], Field(min_length=1, max_length=15)
]
_SPATIAL, _SPECTRAL = 10, 4
CODES = _SPATIAL * _SPECTRAL


class Mmlbp(Family):
    """One member per radius: a histogram per band, or one `pooled` over the bands."""

    kind: Literal["mmlbp"] = "mmlbp"
    radii: Radii = (1, 2, 3, 4)
    pooled: bool = False

    def blocks(self, bands: Sequence[str], size: int) -> list[Block]:
        names = ["all bands"] if self.pooled else bands
        codes = [f"{band} code {code}" for band in names for code in range(CODES)]
        return [Block(f"MMLBP radius {radius}", codes) for radius in self.radii]

    def describe(self, patch: Patch) -> np.ndarray:
        histograms = mmlbp_histograms(patch.values, self.radii)
        return histograms.mean(axis=1) if self.pooled else histograms


class Lbp(Family):
    """One member: plain LBP at all radii, of each band or of the band mean."""

    kind: Literal["lbp"] = "lbp"
    radii: Radii = (1, 2, 3, 4)
    per_band: bool = False

    def blocks(self, bands: Sequence[str], size: int) -> list[Block]:
        names = [
            f"radius {radius} {band} code {code}"
            for radius in self.radii
            for band in (bands if self.per_band else ["band mean"])
            for code in range(_SPATIAL)
        ]
        return [Block("LBP", names)]

    def describe(self, patch: Patch) -> np.ndarray:
        values = patch.values if self.per_band else patch.values.sum(0, "f4", keepdims=True)
        histograms = mmlbp_histograms(values, self.radii)
        return histograms.reshape(-1, _SPECTRAL, _SPATIAL).sum(axis=1)
