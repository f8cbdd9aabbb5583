"""GLCM and SSGLDM features."""

from collections.abc import Sequence
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from napari_mmlbp.learn.families.family import Block, Family, Patch
from napari_mmlbp.texture.cooccurrence import FEATURE_NAMES, cooccurrence_features, quantise

_DIRECTIONS = ("0°", "45°", "90°", "135°")
MOST_BANDS_AS_ONE_SET = 6


class Cooccurrence(Family):
    """One member: `columns` of the features of each run of `subset` adjacent bands.

    `subset` 1 is the GLCM. With `whole_when_few`, up to six bands, as MDI picks them, are one set.
    """

    kind: Literal["cooccurrence"] = "cooccurrence"
    subset: int = Field(default=1, ge=1)
    levels: int = Field(default=32, ge=2, le=256)
    distance: int = Field(default=1, ge=1, le=15)
    columns: tuple[Annotated[int, Field(ge=0, le=7)], ...] = (0, 1, 2, 3, 4, 5, 6)
    average_directions: bool = False
    whole_when_few: bool = False

    def _run_length(self, bands: int) -> int:
        whole = self.whole_when_few and bands <= MOST_BANDS_AS_ONE_SET
        return bands if whole else min(self.subset, bands)

    def blocks(self, bands: Sequence[str], size: int) -> list[Block]:
        length = self._run_length(len(bands))
        runs = [
            first if length == 1 else f"{first} to {last}"
            for first, last in zip(bands, bands[length - 1 :], strict=False)
        ]
        names = [
            f"{run} {direction} {FEATURE_NAMES[column]}"
            for run in runs
            for direction in (["all directions"] if self.average_directions else _DIRECTIONS)
            for column in self.columns
        ]
        return [Block("GLCM" if self.subset == 1 else "SSGLDM", names)]

    def describe(self, patch: Patch) -> np.ndarray:
        quantised = quantise(patch.values, self.levels, patch.low, patch.high)
        length = self._run_length(len(quantised))
        features = cooccurrence_features(quantised, self.levels, length, self.distance)
        chosen = features[..., list(self.columns)]
        return chosen.mean(axis=1) if self.average_directions else chosen
