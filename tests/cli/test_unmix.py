import numpy as np
import pytest
import tifffile
from formats.slide_writers import aperio
from stained import amounts, error, glowing, picture, raw, with_dab

import napari_mmlbp as mm
from napari_mmlbp.cli import main


@pytest.fixture(autouse=True)
def scan(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    mm.write_ome_tiff("scan.ome.tif", raw(amounts()))


def unmix(line):
    return main(["unmix", *line.split()])


def test_it_writes_three_named_channels_and_a_library_that_gives_the_same(capsys):
    assert unmix("scan.ome.tif --out a.ome.tif --save-stains s.csv") == 0
    assert "% unexplained" in capsys.readouterr().out
    written = mm.read_cube("a.ome.tif")
    assert (written.band_names, written.pixel_size) == (("haematoxylin", "eosin", "residual"), 0.5)
    assert (error(tifffile.imread("a.ome.tif"), amounts()) < 0.03).all()
    assert unmix("scan.ome.tif --out b.ome.tif --stains s.csv") == 0
    np.testing.assert_allclose(tifffile.imread("b.ome.tif"), written.data, atol=1e-5)


def test_a_level_of_a_pyramid_has_its_own_pixel_size(tmp_path):
    slide = aperio(tmp_path / "slide", picture(amounts(shape=(256, 384))).data)
    assert unmix("slide.svs --out a.ome.tif --level 1") == 0
    written = mm.read_cube("a.ome.tif")
    assert written.data.shape == (3, 128, 192)
    assert written.pixel_size == pytest.approx(2 * mm.read_cube(slide).pixel_size)


def test_notes_are_printed(capsys):
    mm.write_ome_tiff("dab.ome.tif", raw(with_dab(amounts())))
    assert unmix("dab.ome.tif --out a.ome.tif") == 0
    assert "another colour" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("line", "why"),
    [
        ("scan.ome.tif --out a.png", "end it in .ome.tif"),
        ("scan.ome.tif --out glow.tif", "already exists"),
        ("scan.ome.tif --out scan.ome.tif --overwrite", "is the image itself"),
        ("scan.ome.tif --out a.tif --save-stains scan.ome.tif --overwrite", "in .csv"),
        ("scan.ome.tif --out a.tif --stains none.csv", "none.csv"),
        ("scan.ome.tif --out a.tif --level 1", "no pyramid"),
        ("glow.tif --out a.tif", "like fluorescence"),
    ],
)
def test_a_refusal_is_short_and_touches_no_file(line, why, tmp_path, capsys):
    mm.write_ome_tiff("glow.tif", glowing()[0])
    before = {path: path.read_bytes() for path in tmp_path.glob("*.*")}
    assert unmix(line) == 2
    said = capsys.readouterr().err
    assert why in said and len(said.splitlines()) <= 2
    assert {path: path.read_bytes() for path in tmp_path.glob("*.*")} == before


def test_a_map_can_be_made_of_the_stains_but_not_over_its_image(tmp_path):
    mm.write_ome_tiff(source := tmp_path / "he.ome.tif", raw(amounts()))
    out = tmp_path / "m.ome.tif"
    assert main(["map", str(source), "--stains", "--out", str(out)]) == 0
    expected = mm.texture_map(mm.unmix(mm.read_cube(source)), "entropy", bands=[0, 1])
    np.testing.assert_allclose(np.asarray(mm.read_cube(out).data), np.asarray(expected.data))
    before = source.read_bytes()
    assert main(["map", str(source), "--stains", "--out", str(source), "--overwrite"]) == 2
    assert source.read_bytes() == before
