import random

import pytest
import shapely

from napari_mmlbp.core.annotations import Annotation


def square(side, label, kind="imported", at=64, **more):
    low, high = at - side / 2, at + side / 2
    return Annotation(shapely.box(low, low, high, high), label, kind, **more)


def areas(project):
    found = {}
    for each in project.labels.annotations(1):
        found[each.label] = found.get(each.label, 0) + each.geometry.area
    return found


def test_ignore_is_accepted_in_any_capitals_and_is_never_a_class(project):
    project.labels.annotate(1, [square(10, " IGNORE ", "brush")])
    assert areas(project) == {"Ignore": 100}
    assert project.labels.names == ("BH", "IN", "Ca")
    assert project.labels.spelling("ignore") == "Ignore"


@pytest.mark.parametrize("seed", range(4))
def test_the_inner_of_nested_regions_wins_at_any_depth_in_any_order(project, seed):
    regions = [square(100, "BH"), square(60, "Ca"), square(30, "BH"), square(10, "Ignore")]
    random.Random(seed).shuffle(regions)
    project.labels.annotate(1, regions)
    assert areas(project) == {"BH": 10000 - 3600 + 900 - 100, "Ca": 3600 - 900, "Ignore": 100}


def test_a_region_that_strays_a_little_is_nested_and_one_half_outside_is_not(project):
    strays = Annotation(shapely.box(13.5, 20, 33.5, 40), "Ca", "imported")
    half = Annotation(shapely.box(4, 60, 24, 80), "IN", "imported")
    project.labels.annotate(1, [square(100, "BH"), strays, half])
    assert areas(project) == {"BH": 10000 - 19.5 * 20, "Ca": 400, "IN": 400}


@pytest.mark.parametrize(
    ("first", "side", "then", "kind", "stays"),
    [
        ("Ca", 10, "BH", "outline", True),
        ("Ca", 10, "BH", "imported", True),
        ("Ignore", 10, "Ca", "outline", True),
        ("fat", 10, "Ca", "outline", True),
        ("BH", 10, "fat", "outline", True),
        ("BH", 10, "Ca", "outline", False),
        ("BH", 10, "BH", "outline", False),
        ("Ca", 80, "BH", "outline", False),
        ("Ca", 10, "BH", "brush", False),
        ("Ignore", 10, "BH", "tile", False),
    ],
)
def test_what_stays_of_a_mark_when_another_is_drawn_around(project, first, side, then, kind, stays):
    project.labels.annotate(1, [square(side, first, "brush")])
    (focus,) = project.labels.annotations(1)
    kept = project.labels.annotate(1, [square(100, then, kind)])
    assert kept == ([focus] if stays else [])
    assert areas(project) == ({first: 100, then: 9900} if stays else {then: 10000})
    assert (focus in project.labels.annotations(1)) == stays


def test_an_outline_paints_over_the_part_of_a_mark_that_it_crosses(project):
    project.labels.annotate(1, [square(10, "Ca", at=14)])
    assert project.labels.annotate(1, [square(100, "BH", "outline")]) == []
    assert areas(project) == {"Ca": 75, "BH": 10000}
