"""QuPath's packed files, child objects, derived classes, names and planes, as labels."""

import gzip
import json
import zipfile

import numpy as np
import pytest
import shapely
import tifffile
from export_projects import SHAPE, add_image
from shapely.geometry import mapping

from napari_mmlbp.core.errors import InputError
from napari_mmlbp.export.results import export_annotations
from napari_mmlbp.image_ref import ImageRef
from napari_mmlbp.project.importing import import_annotations
from napari_mmlbp.project.project import Project


@pytest.fixture
def project(tmp_path):
    with Project.create(tmp_path / "project") as made:
        yield made


def feature(place=0, plane=None, side=32, **properties):
    geometry = mapping(shapely.box(32 * place, 0, 32 * place + side, side))
    return {"type": "Feature", "geometry": geometry | {"plane": plane}, "properties": properties}


def imported(project, features, entry=None, name="a.geojson", **options):
    entry = entry or add_image(project, "blank", None, 0, classes=())
    path, text = project.folder.parent / name, json.dumps(features).encode()
    if name.endswith(".zip"):
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("a.geojson", text)
            archive.writestr("__MACOSX/._a.geojson", b"\0")
    else:
        path.write_bytes(gzip.compress(text) if name.endswith(".gz") else text)
    import_annotations(project, path, entry, **options)
    return [(each.label, each.geometry.area) for each in project.labels.annotations(entry.id)]


@pytest.mark.parametrize("name", ["a.geojson", "a.geojson.gz", "a.zip"])
def test_child_objects(project, name):
    cell = feature(side=4, classification="IN", objectType="cell", name="BH")
    child = feature(side=16, classification="Ca", childObjects=[cell])
    parent = feature(classification="BH", childObjects=[child])
    assert imported(project, [parent], name=name) == [("BH", 1024 - 256), ("Ca", 256)]


def test_derived_classes_of_older_versions_stay_apart(project):
    features = [
        feature(n, classification={"name": "Positive", "parentClass": {"name": parent}})
        for n, parent in enumerate(["Tumor", "Stroma"])
    ]
    assert dict(imported(project, features)) == {"Tumor: Positive": 1024, "Stroma: Positive": 1024}


@pytest.mark.parametrize(
    ("more", "classes", "labels"),
    [
        ([], None, ["BH", "Ca", "Fat"]),
        ([feature(5, classification="IN", name="BH")], None, ["BH", "Ca", "IN"]),
        ([], {"unclassified": "IN", "BH": None}, ["IN", "IN", "IN"]),
    ],
)
def test_names_stand_in_for_classes(project, more, classes, labels):
    features = [feature(n, name=name) for n, name in enumerate(["BH", "ca 2", "Fat", "Region 7"])]
    assert [label for label, _ in imported(project, features + more, classes=classes)] == labels


def test_a_models_grades_are_known_without_their_metadata(project):
    measured = {"Confidence": 0.9, "Probability BH": 0.9, "Probability Ca": 0.1}
    features = [
        feature(n, classification=name, objectType="annotation", measurements=measured)
        for n, name in enumerate(["BH", "Uncertain", "Ca"])
    ]
    entry = add_image(project, "blank", None, 0, classes=())
    with pytest.raises(InputError, match="2 made by a program"):
        imported(project, features[:2], entry)
    assert imported(project, features, entry) == [("Ca", 1024)]  # a person changed this one


@pytest.mark.parametrize(
    ("axes", "lengths", "plane", "label"),
    [
        ("Z", (3,), 1, "z0 t0"),
        ("Z", (3,), 2, "z1 t0"),
        ("T", (2,), 2, "z0 t1"),
        ("TZ", (2, 3), 5, "z1 t1"),
        ("ZT", (3, 2), 5, "z2 t0"),
    ],
)
def test_only_the_open_planes_regions_are_taken(project, tmp_path, axes, lengths, plane, label):
    pixels = np.zeros((*lengths, 2, *SHAPE), np.uint8)
    tifffile.imwrite(path := tmp_path / "a.ome.tif", pixels, metadata={"axes": f"{axes}CYX"})
    features = [
        feature(z, {"c": -1, "z": z, "t": t}, classification=f"z{z} t{t}")
        for z, t in np.ndindex(3, 2)
    ]
    assert imported(project, features, project.cubes.add(ImageRef(path, plane=plane))) == [
        (label, 1024)
    ]


def test_an_export_states_its_plane(project, tmp_path):
    pixels = np.zeros((2, 2, *SHAPE), np.uint8)
    tifffile.imwrite(path := tmp_path / "a.ome.tif", pixels, metadata={"axes": "ZCYX"})
    entry = project.cubes.add(ImageRef(path, plane=2))
    imported(project, [feature(plane={"z": 1}, classification="Ca")], entry)
    (file,) = export_annotations(project, tmp_path / "out")
    (written,) = json.loads(file.read_text())["features"]
    assert written["geometry"]["plane"] == {"c": -1, "z": 1, "t": 0}


def test_our_own_export_without_a_plane_fits_any(project, tmp_path):
    pixels = np.zeros((2, 2, *SHAPE), np.uint8)
    tifffile.imwrite(path := tmp_path / "a.ome.tif", pixels, metadata={"axes": "ZCYX"})
    ours = {"mmlbp_kind": "outline", "mmlbp_label": "Ca"}
    features = [feature(classification="Ca", metadata=ours), feature(1, classification="BH")]
    assert imported(project, features, project.cubes.add(ImageRef(path, plane=2))) == [("Ca", 1024)]
