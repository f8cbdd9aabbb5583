"""Tissue structure: how much there is of each kind of detail, and which kinds go together."""

from collections.abc import Sequence
from itertools import combinations_with_replacement
from typing import Literal

import numpy as np

from napari_mmlbp.learn.families.family import Block, Family, Patch
from napari_mmlbp.texture.tissue.maps import MAP_NAMES, structure_maps
from napari_mmlbp.texture.tissue.stains import brightness_and_tint
from napari_mmlbp.texture.tissue.summary import MOMENTS, summarise

_PAIRS = np.triu_indices(len(MAP_NAMES))


class Structure(Family):
    """Two members, from the moments and from the correlations of `texture.tissue`'s maps."""

    kind: Literal["structure"] = "structure"

    def blocks(self, bands: Sequence[str], size: int) -> list[Block]:
        pairs = combinations_with_replacement(MAP_NAMES, 2)
        return [
            Block("Morphology", [f"{name} {moment}" for name in MAP_NAMES for moment in MOMENTS]),
            Block("Architecture", [f"{first} with {second}" for first, second in pairs]),
        ]

    def describe(self, patch: Patch) -> np.ndarray:
        planes = brightness_and_tint(patch.values, patch.wavelengths)
        moments, correlations = summarise(structure_maps(planes))
        return np.concatenate([moments.ravel(), correlations[_PAIRS]])
