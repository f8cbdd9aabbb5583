"""The shape of a tile's spectrum, whatever its brightness."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from napari_mmlbp.learn.families.family import Block, Family, Patch


class Spectrum(Family):
    """One member: each band's level and contrast, relative to those of the other bands."""

    kind: Literal["spectrum"] = "spectrum"

    def blocks(self, bands: Sequence[str], size: int) -> list[Block]:
        return [Block("Spectrum", [f"{b} {what}" for what in ("level", "contrast") for b in bands])]

    def describe(self, patch: Patch) -> np.ndarray:
        values = patch.values[:, ::2, ::2].astype("f4")
        both = np.log(np.abs([values.mean(axis=(1, 2)), values.std(axis=(1, 2))]) + 1e-6)
        return both - both.mean(axis=1, keepdims=True)
