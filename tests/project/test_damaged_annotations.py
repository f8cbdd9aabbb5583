"""Seeded damage to annotation files: each is imported or refused, and never a traceback."""

import copy
import json
import os
import random
from collections import Counter

import numpy as np
import pytest
import tifffile
from export_projects import SHAPE, make_project
from PIL import Image

from napari_mmlbp.core.errors import InputError
from napari_mmlbp.io.annotations import masks, qupath, read_regions
from napari_mmlbp.project.importing import import_annotations

ROUNDS = int(os.environ.get("MMLBP_MUTATIONS", 200))
OUTER, HOLE = [[0, 0], [90, 0], [90, 90], [0, 90], [0, 0]], [[9, 9], [20, 9], [20, 20], [9, 9]]
POLYGON = {"type": "Polygon", "coordinates": [OUTER, HOLE], "plane": {"z": 0, "t": 0}}
PARTS = {"type": "MultiPolygon", "coordinates": [[HOLE], [[[150, 9], [250, 9], [150, 80]]]]}
PROPERTIES = [
    {
        "objectType": "annotation",
        "classification": {"name": "Ca", "color": [200, 0, 0]},
        "measurements": {"Confidence": 0.9},
        "metadata": {"mmlbp_kind": "accepted", "mmlbp_label": "Ca", "mmlbp_model": "abc"},
    },
    {
        "classification": {"names": ["Tumor", "High"], "colorRGB": -8397766},
        "measurements": [{"name": "Confidence", "value": 0.5}],
        "metadata": {"mmlbp_predicted": "Tumor: High", "mmlbp_model": "abc"},
    },
    {"object_type": "cell", "classification": "Ignore*"},
]
GEOMETRIES = [POLYGON, PARTS, {"type": "GeometryCollection", "geometries": [PARTS]}]
TEXT = json.dumps(
    {
        "type": "FeatureCollection",
        "features": [
            {"type": "Feature", "id": "a", "geometry": geometry, "properties": properties}
            for geometry, properties in zip(GEOMETRIES, PROPERTIES, strict=True)
        ],
    }
)
ODD_VALUES = [
    *(None, True, 0, -1, 0.5, 300, 1e9, 1e308, 1e-320, 10**400, float("nan"), float("inf")),
    *("", " ", "*", "\ud800", "a\0b", "x" * 5000, "Point", "Polygon", "tile"),
    *([], [[]], [None], [1], ["a", "\udfff"], [1e400, 0, -3], {}, {"a": []}, {"type": []}),
]


@pytest.fixture
def project(tmp_path):
    with make_project(tmp_path) as made:
        yield made


def places(node):
    """Each list or object in `node`, with each of its keys."""
    for key in node if isinstance(node, dict) else range(len(node)):
        yield node, key
        if isinstance(node[key], dict | list):
            yield from places(node[key])


def damaged_structure(chance):
    document = json.loads(TEXT)
    every = list(places(document))
    named = [place for place in every if isinstance(place[1], str)]
    for _ in range(chance.randint(1, 3)):
        node, key = chance.choice(chance.choice([every, named]))
        if isinstance(node, dict) and chance.random() < 0.15:
            node.pop(key, None)
        else:
            node[key] = copy.deepcopy(chance.choice(ODD_VALUES))
    return json.dumps(document).encode()


def damaged_bytes(content, chance, alphabet=range(256)):
    content = bytearray(content)
    for _ in range(chance.randint(1, 3)):
        reach = chance.choice([min(200, len(content)), len(content)])  # headers come first
        content[chance.randrange(reach)] = chance.choice(alphabet)
    return content[: chance.randrange(len(content))] if chance.random() < 0.1 else content


def check_imports(project, path, damage):
    outcomes, before = Counter(), project.tile_counts()
    for seed in range(ROUNDS):
        path.write_bytes(damage(random.Random(seed)))
        try:
            found = read_regions(path, SHAPE)
            classes = None if found.named else {region.label: "Ca" for region in found.regions}
            account = import_annotations(
                project, found, "jones.ome.tif", classes=classes, computed=True
            )
        except InputError as error:
            outcomes["refused"] += 1
            assert path.name in str(error), seed
        else:
            outcomes["imported"] += 1
            assert str(account).encode().startswith(b"Regions used"), seed
            project.labels.undo()
        assert project.tile_counts() == before, seed
    assert outcomes.keys() == {"refused", "imported"}


def test_geojson_with_odd_values(project, tmp_path):
    check_imports(project, tmp_path / "a.geojson", damaged_structure)


def test_geojson_with_damaged_bytes(project, tmp_path):
    alphabet = b'0123456789e-.,:"[]{}\\ a\xff\0'
    check_imports(
        project, tmp_path / "a.json", lambda chance: damaged_bytes(TEXT.encode(), chance, alphabet)
    )


@pytest.mark.parametrize("name", ["grey.png", "colour.png", "plain.tif", "packed.tif"])
def test_masks_with_damaged_bytes(project, tmp_path, name):
    mask, path = np.zeros((35, 48), np.uint8), tmp_path / name
    mask[:16, :16], mask[20:, 30:] = 1, 2
    if name.endswith(".png"):
        Image.fromarray(mask).convert("RGB" if name == "colour.png" else "L").save(path)
    else:
        tifffile.imwrite(path, mask.astype("f4"), compression="zlib" if "packed" in name else None)
    whole = path.read_bytes()
    check_imports(project, path, lambda chance: damaged_bytes(whole, chance))


@pytest.mark.parametrize(
    "values",
    [np.ones(SHAPE, "c8"), np.full(SHAPE, np.nan), np.ones((2, *SHAPE), "u1"), np.ones((1, 1))],
    ids=["complex", "nan", "planes", "one pixel"],
)
def test_arrays_that_are_no_masks_are_refused(tmp_path, values):
    tifffile.imwrite(tmp_path / "a.tif", values)
    with pytest.raises(InputError, match="no label mask"):
        read_regions(tmp_path / "a.tif", SHAPE)


@pytest.mark.parametrize(
    ("module", "function", "name"),
    [(qupath, "_region", "a.json"), (qupath, "mended", "a.json"), (masks, "outlines", "a.png")],
)
def test_a_bug_of_ours_is_not_called_damage(tmp_path, monkeypatch, module, function, name):
    (tmp_path / "a.json").write_text(TEXT)
    Image.fromarray(np.ones(SHAPE, np.uint8)).save(tmp_path / "a.png")
    monkeypatch.setattr(module, function, lambda *_: {}["bug"])
    with pytest.raises(KeyError, match="bug"):
        read_regions(tmp_path / name, SHAPE)
