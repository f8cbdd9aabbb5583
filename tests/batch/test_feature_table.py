import numpy as np
import pytest
from batches import rows_of, small_model, write_cube
from reviewing import TILE, label_top, make_project, two_textures

from napari_mmlbp.batch import features
from napari_mmlbp.batch.features import write_features
from napari_mmlbp.cli import main
from napari_mmlbp.core.errors import InputError
from napari_mmlbp.texture.lbp import mmlbp_histograms


def test_named_columns_hold_the_histograms_of_each_tile(tmp_path, monkeypatch):
    monkeypatch.setattr(features, "_VALUES_AT_ONCE", 5000)
    path, out = write_cube(tmp_path / "a.hdr"), tmp_path / "f.csv"
    options = ["--recipe", "mmlbp", "--tile", "32", "--bands", "500-520", "--out", str(out)]
    assert main(["features", str(path), *options]) == 0
    rows = rows_of(out)
    assert len(rows) == 6 * 9
    for row in rows[::13]:
        y, x = int(row["y"]), int(row["x"])
        counts = mmlbp_histograms(two_textures()[:3, y : y + TILE, x : x + TILE], [2])[0, 1]
        found = [float(row[f"MMLBP radius 2: 510 nm code {code}"]) for code in range(40)]
        np.testing.assert_allclose(found, counts / counts.sum(), atol=1e-6)


def test_a_model_gives_its_own_features_exactly_for_each_cell(tmp_path):
    model, out = small_model(), tmp_path / "f.csv"
    assert write_features(write_cube(tmp_path / "a.hdr"), out, model=model)[0] == 7 * 9
    row = rows_of(out)[1]
    expected = model.extractor.row(two_textures()[:, :TILE, TILE : 2 * TILE], TILE)
    found = np.array([row[name] for name in model.extractor.names], np.float32)
    np.testing.assert_array_equal(found, expected)


def test_labels_and_cases_come_along_as_text(tmp_path):
    write_cube(tmp_path / "a.hdr", height=32, width=32)
    (tmp_path / "m.csv").write_text('path,label,case\na.hdr,"=A1, odd",007\n')
    write_features(tmp_path / "m.csv", tmp_path / "f.csv", "lbp")
    (row,) = rows_of(tmp_path / "f.csv")
    assert (row["label"], row["case"], row["height"]) == ("'=A1, odd", "007", "32")


def test_a_project_gives_its_labelled_tiles(tmp_path):
    with make_project(tmp_path) as project:
        label_top(project)
        labels, folder = [tile.label for tile in project.tiles().tiles], project.folder
    write_features(folder, tmp_path / "f.csv", "lbp")
    assert [row["label"] for row in rows_of(tmp_path / "f.csv")] == labels


def test_a_table_is_not_replaced_unasked_nor_left_half_written(tmp_path):
    path, out = write_cube(tmp_path / "a.hdr"), tmp_path / "f.csv"
    out.write_text("mine")
    with pytest.raises(InputError, match="already exists"):
        write_features(path, out)
    with pytest.raises(InputError, match="no such file"):
        write_features([path, tmp_path / "absent.hdr"], out, overwrite=True)
    assert out.read_text() == "mine"


def test_a_model_and_a_recipe_do_not_go_together(tmp_path):
    with pytest.raises(InputError, match="its own recipe"):
        write_features(tmp_path, tmp_path / "f.csv", "lbp", model=small_model())
