from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from napari_mmlbp.core.case_answer import NO_TISSUE, Evidence
from napari_mmlbp.core.classes import CLASS_SETS, describe
from napari_mmlbp.core.grid import Grid
from napari_mmlbp.core.predictions import Doubt, Grades, Status

CLASSES = CLASS_SETS["Colorectal"]
BH, CA = (0.98, 0.015, 0.005), (0.0005, 0.0005, 0.999)


def slide(side, usual=BH, carcinoma=()):
    grades = Grades.pending(Grid(side, side, 1), ("BH", "IN", "Ca"), 0)
    grades.probabilities[:], grades.status[:] = usual, Status.OK
    grades.probabilities[[row * side + column for row, column in carcinoma]] = CA
    return grades


def answer(grades, classes=CLASSES, marked=()):
    return Evidence.of_image(classes, grades, marked).answer()


def test_one_field_keeps_its_own_grade_and_confidence():
    assert answer(slide(1)) == ("BH", pytest.approx(0.98), Status.OK)
    assert answer(slide(1, (0.1, 0.6, 0.3))) == ("IN", pytest.approx(0.6), Status.UNCERTAIN)


def test_stray_tiles_do_not_make_a_slide_malignant_but_withhold_ok():
    assert answer(slide(100))[::2] == ("BH", Status.OK)
    assert answer(slide(100, carcinoma=[(5, 5), (50, 9), (80, 80)]))[::2] == (
        "BH",
        Status.UNCERTAIN,
    )


def test_a_focus_of_four_tiles_in_ten_thousand_is_not_averaged_away():
    focus = [(5, 5), (5, 6), (6, 5), (6, 6)]
    assert answer(slide(100, carcinoma=focus))[::2] == ("Ca", Status.OK)


def test_many_fields_that_each_lean_to_carcinoma_give_carcinoma():
    fields = [Evidence.of_image(CLASSES, slide(1, (0.1, 0.1, 0.8)))] * 40
    assert Evidence.joined(fields).answer()[:2] == ("Ca", pytest.approx(0.8))


def test_a_mark_is_believed_but_a_benign_one_hides_nothing():
    assert answer(slide(10), marked={"Ca"}) == ("Ca", pytest.approx(1), Status.OK)
    assert answer(slide(10, CA), marked={"BH"}).name == "Ca"


def test_the_answer_is_never_blank():
    grades = slide(4)
    grades.status[:] = Status.UNFAMILIAR
    assert answer(grades)[::2] == ("BH", Status.UNFAMILIAR)
    grades.status[:], grades.doubt[:] = Status.UNCERTAIN, Doubt.GLASS
    assert answer(grades)[::2] == ("BH", Status.UNCERTAIN)
    grades.status[:] = Status.BACKGROUND
    assert answer(grades) == (NO_TISSUE, 0, Status.BACKGROUND)


def test_a_part_of_a_tile_or_an_ungraded_image_withholds_ok_from_a_benign_answer():
    grades = slide(4)
    grades.status[3], grades.doubt[3] = Status.UNCERTAIN, Doubt.FOCUS
    assert answer(grades)[::2] == ("BH", Status.UNCERTAIN)
    worst = replace(Evidence.of_image(CLASSES, slide(4, CA)), may_hide_worse=True)
    assert worst.answer()[::2] == ("Ca", Status.OK)


def test_unranked_classes_go_by_area():
    grades = slide(2, (1, 0, 0))
    grades.probabilities[0] = 0, 0, 1
    assert answer(grades, describe(["a", "b", "c"]))[:2] == ("a", pytest.approx(0.75))


@settings(max_examples=50, derandomize=True, deadline=None)
@given(st.integers(0, 2**32), st.integers(1, 8))
def test_probabilities_add_up_and_carcinoma_in_a_tile_never_lowers_that_of_the_case(seed, side):
    grades = slide(side)
    grades.probabilities[:] = np.random.default_rng(seed).dirichlet([0.4] * 3, side**2)
    before = Evidence.of_image(CLASSES, grades).probabilities()
    grades.probabilities[0] = 0, 0, 1
    after = Evidence.of_image(CLASSES, grades).probabilities()
    assert before.sum() == pytest.approx(1)
    assert after[2] >= before[2] - 1e-9
