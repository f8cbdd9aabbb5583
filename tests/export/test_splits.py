from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from napari_mmlbp.core.errors import InputError
from napari_mmlbp.export.tiles import split_cases


def test_each_class_is_split_in_the_given_shares():
    tiles = {(name, case): Counter({name: 10}) for name in "AB" for case in range(10)}
    parts = split_cases(tiles, (60, 20, 20))
    for name in "AB":
        of_class = Counter(part for (label, _), part in parts.items() if label == name)
        assert of_class == {"train": 6, "validation": 2, "test": 2}


@given(st.lists(st.tuples(st.integers(1, 900), st.integers(0, 9)), min_size=3, max_size=12))
def test_every_part_gets_a_case(counts):
    tiles = {case: Counter(A=a, B=b) for case, (a, b) in enumerate(counts)}
    assert set(split_cases(tiles, (98, 1, 1)).values()) == {"train", "validation", "test"}
    assert set(split_cases(tiles, (80, 0, 20)).values()) == {"train", "test"}


@pytest.mark.parametrize("shares", [(70, 15, 15), (0, 1, 1), (1, -1, 0), (1, float("nan"), 0)])
def test_impossible_splits_are_refused(shares):
    with pytest.raises(InputError, match="split"):
        split_cases({"a": Counter(A=1), "b": Counter(A=1)}, shares)
