"""A train, validation and test split that keeps each case whole."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import TypeVar

import numpy as np

from napari_mmlbp.core.errors import InputError

Case = TypeVar("Case")

PARTS = ("train", "validation", "test")


def split_cases(tiles: Mapping[Case, Counter[str]], shares: Sequence[float]) -> dict[Case, str]:
    """Assign each case, given its tile count by class, to one of `PARTS`.

    Largest cases first, each goes where it brings the classes closest to their `shares`.
    Every part with a share gets a case. The same counts always give the same split.
    """
    weights = np.array(shares, float)
    if weights.shape != (3,) or not (np.all((weights >= 0) & (weights < np.inf)) and weights[0]):
        raise InputError("A split needs three shares, for train, validation and test: 70 15 15.")
    parts = np.flatnonzero(weights)
    if len(tiles) < len(parts):
        raise InputError(
            f"A split into {len(parts)} parts needs as many cases, and the tiles come from "
            f"{len(tiles)}. Label more cases, or export without a split."
        )
    totals = sum(tiles.values(), Counter[str]())
    lacking = np.outer(weights / weights.sum(), np.ones(len(totals)))
    chosen: dict[Case, str] = {}
    empty = set(parts.tolist())
    for case in sorted(tiles, key=lambda case: -tiles[case].total()):
        held = np.array([tiles[case][name] / total for name, total in totals.items()])
        allowed = sorted(empty) if len(tiles) - len(chosen) == len(empty) else parts.tolist()
        part = allowed[(lacking[allowed] @ held).argmax()]
        lacking[part] -= held
        empty.discard(part)
        chosen[case] = PARTS[part]
    return chosen
