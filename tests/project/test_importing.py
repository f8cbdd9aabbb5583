import json

import numpy as np
import pytest
import shapely
import tifffile
from export_projects import SHAPE, add_image, make_project
from PIL import Image
from shapely.geometry import mapping, shape

from napari_mmlbp.core.annotations import Annotation
from napari_mmlbp.core.classes import CLASS_SETS
from napari_mmlbp.core.errors import InputError
from napari_mmlbp.core.geometry import stroke
from napari_mmlbp.export.results import export_annotations
from napari_mmlbp.image_ref import ImageRef
from napari_mmlbp.io.annotations import read_regions
from napari_mmlbp.project.importing import (
    apply_import,
    find_image,
    image_names,
    import_annotations,
    plan_import,
)
from napari_mmlbp.project.project import Project


@pytest.fixture
def project(tmp_path):
    with make_project(tmp_path) as made:
        yield made


@pytest.fixture
def blank(project):
    return add_image(project, "blank", None, 9, classes=())


def geojson(path, *objects):
    features = [
        {"type": "Feature", "geometry": mapping(geometry), "properties": {"objectType": role}}
        | ({"properties": {"objectType": role, "classification": {"name": name}}} if name else {})
        for geometry, name, role in objects
    ]
    path.write_text(json.dumps(features))
    return path


def areas(project, entry):
    found = {}
    for each in project.labels.annotations(entry.id):
        found[each.label] = found.get(each.label, 0) + each.geometry.area
    return found


def test_annotations_come_back_unchanged(project, blank, tmp_path):
    ring = shapely.Point(40.25, 40).buffer(30).difference(shapely.Point(40, 40).buffer(9))
    drawn = [
        Annotation(ring.union(shapely.box(100, 0, 110.5, 9)), "Lésion 1/2"),
        Annotation(stroke([(100, 50), (150, 60)], 3), "<b>:x", "brush"),
        Annotation(shapely.box(0, 96, 32, 128), "Ca", "accepted", "abc123", 0.875),
        Annotation(stroke([(100, 120), (150, 120)], 3), "Ignore", "brush"),
    ]
    project.labels.annotate(blank.id, drawn)
    (path,) = export_annotations(project, tmp_path / "out", images=[blank])

    features = json.loads(path.read_text("utf-8"))["features"]
    assert all(shape(each["geometry"]).is_valid for each in features)
    assert features[2]["properties"]["objectType"] == "annotation"
    assert features[2]["properties"]["classification"] == {"name": "Ca", "color": [213, 94, 0]}
    assert features[3]["properties"]["classification"]["name"] == "Ignore*"

    other = add_image(project, "other", None, 10, classes=())
    import_annotations(project, path, other)
    for before, after in zip(drawn, project.labels.annotations(other.id), strict=True):
        assert before.geometry.normalize() == after.geometry.normalize()
        for field in ("label", "kind", "model", "confidence"):
            assert getattr(before, field) == getattr(after, field)


def test_the_account_names_all_that_was_used_and_skipped(project, blank, tmp_path):
    names = "carcinoma", "Tumor", "Fat", "Ignore*", None
    file = geojson(
        tmp_path / "a.json",
        *((shapely.box(32 * k, 0, 32 * k + 32, 32), n, "annotation") for k, n in enumerate(names)),
        (shapely.box(180, 100, 300, 110), "bh", "annotation"),
        (shapely.box(900, 0, 990, 9), "BH", "annotation"),
        (shapely.box(0, 50, 9, 59), "BH", "detection"),
        (shapely.Point(1, 1), "BH", "annotation"),
    )
    imported = import_annotations(project, file, "blank.ome.tif", classes={"tumor": "Ca"})
    assert areas(project, blank) == {"Ca": 2048, "Fat": 1024, "Ignore": 1024, "BH": 120}
    assert imported.skipped.total() == 4
    for words in (
        "1 Ca (from 'Tumor')",
        "New classes: Fat",
        "outside",
        "Cut off",
        "1 Ignore (from 'Ignore*')",
        "points",
    ):
        assert words in str(imported)
    project.labels.undo()
    assert areas(project, blank) == {}


def test_a_crop_of_a_slide_is_placed_by_offset_and_downsample(project, blank, tmp_path):
    file = geojson(tmp_path / "a.json", (shapely.box(1020, 2000, 1060, 2010), "Ca", "annotation"))
    with pytest.raises(InputError, match=r"outside blank\.ome\.tif \(192 × 140"):
        import_annotations(project, file, blank)
    import_annotations(project, file, blank, offset=(1000, 2000), downsample=2)
    assert project.labels.annotations(blank.id)[0].geometry.bounds == (10, 0, 30, 5)


def test_a_mistyped_class_or_unnamed_image_is_refused(project, blank, tmp_path):
    file = geojson(tmp_path / "a.json", (shapely.box(0, 0, 9, 9), "Tumor", "annotation"))
    with pytest.raises(InputError, match=r"no 'Tumour'\. It has: Tumor"):
        import_annotations(project, file, blank, classes={"Tumour": "Ca"})
    with pytest.raises(InputError, match="Say which image"):
        import_annotations(project, file)


@pytest.mark.parametrize("form", ["grey", "palette", "tiff", "half size", "colour"])
def test_masks(project, blank, tmp_path, form):
    mask = np.zeros(SHAPE, np.uint8)
    mask[:64, :64], mask[10:20, 10:20], mask[100:, 150:] = 1, 0, 3
    path, classes = tmp_path / "mask.png", {"1": "BH", "3": "Ca"}
    colours = np.array([(255, 255, 255), (0, 114, 178), (0, 0, 0), (213, 94, 0)], np.uint8)
    picture = Image.fromarray(mask[::2, ::2] if form == "half size" else mask)
    if form == "palette":
        picture.putpalette(colours.tobytes())
    if form == "colour":
        picture, classes = Image.fromarray(colours[mask]), None
    picture.save(path)
    if form == "tiff":
        tifffile.imwrite(path := tmp_path / "mask.tif", mask.astype(np.float32))
    import_annotations(project, path, blank, classes=classes)
    assert areas(project, blank) == {"BH": 64 * 64 - 100, "Ca": 40 * 42}
    assert project.labels.annotations(blank.id)[1].geometry.bounds == (150, 100, 192, 140)


@pytest.mark.parametrize(
    ("mask", "words"),
    [
        (np.ones(SHAPE, np.uint8), "'1', for which no class was chosen"),
        (np.ones(SHAPE[::-1], np.uint8), "the image is 192 × 140"),
        (np.ones((140, 190), np.uint8), "the image is 192 × 140"),
        (np.indices(SHAPE, np.uint8)[1], "no label mask"),
    ],
)
def test_masks_that_would_need_a_guess_are_refused(project, blank, tmp_path, mask, words):
    Image.fromarray(mask).save(tmp_path / "mask.png")
    with pytest.raises(InputError, match=words):
        import_annotations(project, tmp_path / "mask.png", blank)


def test_a_new_project_takes_the_class_set_of_the_file(tmp_path):
    names = "Stroma", "PCa"
    regions = ((shapely.box(9 * k, 0, 9 * k + 9, 9), n, "annotation") for k, n in enumerate(names))
    with Project.create(tmp_path / "project") as project:
        entry = add_image(project, "blank", None, 0, classes=())
        import_annotations(project, geojson(tmp_path / "a.json", *regions))
        assert project.labels.classes == CLASS_SETS["Prostate"]
        assert areas(project, entry) == {"Str": 81, "PCa": 81}


@pytest.mark.parametrize(
    ("corner", "options"),
    [("9" * 400, {}), (9, {"offset": (np.nan, 0)}), (9, {"downsample": np.inf})],
    ids=["huge", "offset", "downsample"],
)
def test_numbers_that_are_no_coordinates_are_refused(project, tmp_path, corner, options):
    file = tmp_path / "a.geojson"
    file.write_text(f'{{"type": "Polygon", "coordinates": [[[0, 0], [{corner}, 0], [5, 5]]]}}')
    with pytest.raises(InputError, match=r"is damaged|must be two numbers"):
        import_annotations(project, file, "jones.ome.tif", **options)


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(
    ("outer", "inner", "tiles"),
    [
        ("Stroma", "Tumor", {"Stroma": 20, "Tumor": 4}),
        ("Tumor", "Ignore*", {"Tumor": 20}),
        ("Tumor", "Necrosis*", {"Tumor": 20}),
        ("Ignore*", "Tumor", {"Tumor": 4}),
        ("Region*", "Tumor", {"Tumor": 4}),
        ("Tumor", "Region*", {"Tumor": 24}),
    ],
)
def test_nested_regions(project, blank, tmp_path, outer, inner, tiles, order):
    regions = [
        (shapely.box(0, 0, 192, 128), outer, "annotation"),
        (shapely.box(64, 32, 128, 96), inner, "annotation"),
    ]
    imported = import_annotations(project, geojson(tmp_path / "a.json", *regions[::order]), blank)
    assert project.cell_labels(blank.id).counts == tiles
    assert not any(name.startswith("Ignore") or "*" in name for name in project.labels.names)
    assert ("only a frame" in str(imported)) == ("Region*" in (outer, inner))


@pytest.mark.parametrize("spelling", ["Ignore", "ignore*"])
def test_any_class_can_be_mapped_to_ignore(project, blank, tmp_path, spelling):
    file = geojson(tmp_path / "a.json", (shapely.box(0, 0, 9, 9), "Ink", "annotation"))
    import_annotations(project, file, blank, classes={"Ink": spelling})
    assert areas(project, blank) == {"Ignore": 81}


def test_a_class_that_is_added_while_an_import_is_planned_stays(project, blank, tmp_path):
    file = geojson(tmp_path / "a.json", (shapely.box(0, 0, 9, 9), "Ca", "annotation"))
    plan = plan_import(read_regions(file, SHAPE), blank, project.labels.classes)
    assert areas(project, blank) == {}
    project.labels.add_classes(["Fat"])
    apply_import(project, plan)
    assert areas(project, blank) == {"Ca": 81}
    assert "Fat" in project.labels.names


def test_images_of_one_name_are_listed_by_names_that_find_them(tmp_path):
    stack = np.random.default_rng(0).integers(0, 999, (2, 4, 64, 64), np.uint16)
    paths = [tmp_path / case / "a.ome.tif" for case in ("P1", "P2")]
    with Project.create(tmp_path / "twins") as project:
        for path, planes in zip(paths, [(1,), (1, 2)], strict=True):
            path.parent.mkdir()
            tifffile.imwrite(path, stack, photometric="minisblack", metadata={"axes": "ZCYX"})
            for plane in planes:
                project.cubes.add(ImageRef(path, plane=plane))
        names = image_names(project)
        assert names == {1: str(paths[0]), 2: f"{paths[1]} (2)", 3: f"{paths[1]} (3)"}
        assert [find_image(project, name).id for name in names.values()] == [1, 2, 3]
        with pytest.raises(InputError, match=r"Say which image.*P1.*P2"):
            find_image(project, "a.ome.tif")
