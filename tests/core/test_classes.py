import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from napari_mmlbp.core.classes import CLASS_SETS, describe, in_order

BUILT_IN = sorted({each.name for classes in CLASS_SETS.values() for each in classes})


@given(st.lists(st.sampled_from([*BUILT_IN, "Normal", "Ignore"]), unique=True), st.integers(0, 64))
def test_no_two_classes_share_a_colour(built_in, own):
    colours = [each.colour for each in describe([*map(str, range(own)), *built_in])]
    assert len(set(colours)) == own + len(built_in)
    assert all(re.fullmatch("#[0-9A-F]{6}", colour) for colour in colours)


@pytest.mark.parametrize("classes", CLASS_SETS.values())
def test_a_built_in_set_keeps_its_colours(classes):
    assert describe([each.name for each in classes]) == classes


def test_gleason_patterns_are_ranked_malignant():
    assert in_order(["G5", "G3", "Benign", "G4"]) == ("Benign", "G3", "G4", "G5")
    assert [each.is_neoplastic for each in describe(["Benign", "G3"])] == [False, True]
