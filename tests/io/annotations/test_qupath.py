import json

import pytest
import shapely

from napari_mmlbp.core.errors import InputError
from napari_mmlbp.io.annotations.qupath import read_geojson
from napari_mmlbp.io.annotations.regions import UNCLASSIFIED

SQUARE = {"type": "Polygon", "coordinates": [[[0, 0], [4, 0], [4, 4], [0, 4], [0, 0]]]}


def read(tmp_path, geometry=SQUARE, encoding="utf-8", **properties):
    feature = {"type": "Feature", "geometry": geometry, "properties": properties}
    (tmp_path / "a.geojson").write_text(json.dumps(feature, ensure_ascii=False), encoding)
    return read_geojson(tmp_path / "a.geojson")


def test_every_real_form_is_read(shared):
    files = json.loads((shared / "formats" / "expected.json").read_text())["files"]
    samples = [each for each in files if each["format"] == "geojson"]
    assert len(samples) == 6
    for expected in samples:
        found = read_geojson(shared / "formats" / expected["path"])
        shapes = [region.geometry for region in found.regions]
        labels = [UNCLASSIFIED if each.by_name else each.label for each in found.regions]
        parts = shapely.get_parts(shapes)
        assert len(shapes) == expected["regions"]
        assert found.skipped.total() == expected["features"] - expected["regions"]
        assert sorted(set(labels) - {UNCLASSIFIED}) == expected["classes"]
        assert labels.count(UNCLASSIFIED) == expected["unclassified_regions"]
        assert len(parts) == expected["polygon_parts"]
        assert shapely.get_num_interior_rings(parts).sum() == expected["holes"]
        assert shapely.area(shapes).sum() == pytest.approx(expected["area_px"], abs=0.01)
        assert shapely.total_bounds(shapes) == pytest.approx(expected["bounds_xyxy"], abs=0.01)
        assert not any(region.computed for region in found.regions)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_derived_class_with_a_packed_colour(tmp_path, encoding):
    classification = {"names": ["Lésion", "High"], "colorRGB": -8397766}
    (region,) = read(tmp_path, encoding=encoding, classification=classification, name="x").regions
    assert (region.label, region.colour) == ("Lésion: High", "#7FDC3A")


def test_a_crossed_outline_keeps_both_loops(tmp_path):
    bow = {"type": "Polygon", "coordinates": [[[0, 0], [4, 4], [4, 0], [0, 4], [0, 0]]]}
    (region,) = read(tmp_path, bow).regions
    assert region.geometry.is_valid
    assert region.geometry.area == 8


@pytest.mark.parametrize("geometry", [None, {**SQUARE, "plane": {"c": -1, "z": 2, "t": 0}}])
def test_what_is_not_on_the_image_is_counted_as_skipped(tmp_path, geometry):
    found = read(tmp_path, geometry)
    assert (found.regions, found.skipped.total()) == ([], 1)


@pytest.mark.parametrize("properties", [{"objectType": "cell"}, {"object_type": "detection"}])
def test_detections_are_known_as_computed(tmp_path, properties):
    assert read(tmp_path, **properties).regions[0].computed


@pytest.mark.parametrize(
    "text",
    [
        "",
        '{"a": 1}',
        "[" * 100_000,
        '{"type": "FeatureCollection"}',
        '{"type": "Blob", "coordinates": []}',
        '{"type": "Polygon", "coordinates": [[[0, 0]]]}',
        '{"type": "Polygon", "coordinates": [[[0, 0], [1, NaN], [1, 1], [0, 0]]]}',
    ],
    ids=range(7),
)
@pytest.mark.filterwarnings("ignore:invalid value")
def test_damaged_files_are_refused_by_name(tmp_path, text):
    (tmp_path / "bad.geojson").write_text(text)
    with pytest.raises(InputError, match=r"bad\.geojson"):
        read_geojson(tmp_path / "bad.geojson")
