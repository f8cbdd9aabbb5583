import numpy as np
import pytest
from PIL import Image

from napari_mmlbp.errors import InputError
from napari_mmlbp.learn.tile_files import read_tiles
from napari_mmlbp.learn.tileset import Settings
from napari_mmlbp.tiles import Box

CLEAN = "path,label,case\nBH/a.png,BH,007\nBH/b.png,BH,7\nCa/é c.png,Ca,p1\nCa/d.png,Ca,p1\n"
TILES = [("a", "BH", "007"), ("b", "BH", "7"), ("é c", "Ca", "p1"), ("d", "Ca", "p1")]


def picture(path, height=40, width=40, colours=(3,)):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.zeros((height, width, *colours), np.uint8)).save(path)


def described(tiles):
    return [(tile.image.path.stem, tile.label, tile.case) for tile in tiles.tiles]


@pytest.fixture
def manifest(tmp_path):
    for name, label, _ in TILES:
        picture(tmp_path / label / f"{name}.png")

    def write(text):
        (tmp_path / "manifest.csv").write_bytes(text.encode())
        return tmp_path / "manifest.csv"

    return write


SAVED = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "header in capitals": CLEAN.replace("path,label,case", "Path, LABEL ,Case"),
    "labels and cases in mixed case": CLEAN.replace("d.png,Ca,p1", "d.png,CA,P1"),
    "title and empty rows": "My study,,\n,,\n" + CLEAN + ",,\n\n",
    "backslashes": CLEAN.replace("/", "\\"),
    "another computer's drive": CLEAN.replace("BH/", "D:\\study\\bh\\"),
    "decomposed accents": CLEAN.replace("é", "e\u0301"),
    "a case kept as text": CLEAN.replace("007", '="007"'),
    "another column": CLEAN.replace("\n", ",note\n"),
    "a row twice": CLEAN + "BH/a.png,BH,007\n",
}


@pytest.mark.parametrize("form", SAVED)
def test_a_manifest_as_people_save_it(manifest, form):
    tiles = read_tiles(manifest(SAVED[form]))
    assert described(tiles) == TILES
    assert {tile.box for tile in tiles.tiles} == {Box(0, 0, 40, 40)}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CLEAN + "BH/z.png,BH,1\n", "line 6: the file BH/z.png is missing"),
        (CLEAN + ",BH,1\n", "line 6: the path is empty"),
        (CLEAN.replace("d.png,Ca", "d.png,"), "line 5: Ca/d.png has no label"),
        (CLEAN + "BH/a.png,Ca,007\n", "two labels, BH and Ca"),
        (CLEAN + "BH/a.png,BH,8\n", "two cases, 007 and 8"),
        ("path,label,case\n", "no labelled images"),
        ("file,grade\nBH/a.png,BH\n", "columns path, label"),
    ],
)
def test_a_faulty_manifest_is_refused(manifest, text, cause):
    with pytest.raises(InputError, match=cause):
        read_tiles(manifest(text))


def test_a_folder_with_a_manifest_goes_by_it_and_by_its_settings(manifest, tmp_path):
    manifest(CLEAN)
    Settings("lbp", classes=("ca", "BH")).save(tmp_path)
    tiles = read_tiles(tmp_path)
    assert (tiles.classes, tiles.settings.recipe, tiles.case_count) == (("ca", "BH"), "lbp", 3)


def test_class_folders_with_junk_and_a_subfolder_per_case(tmp_path):
    for name in ("BH/007/t10", "BH/007/t2", "Ca/007/u", "Ca/8/deep/v", "Ca/w", ".hidden/x"):
        picture(tmp_path / f"{name}.png", colours=())
    for junk in (
        "BH/.DS_Store",
        "BH/007/._t2.png",
        "Ca/Thumbs.db",
        "Ca/notes.txt",
        "__MACOSX/BH/._t",
    ):
        (tmp_path / junk).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / junk).write_text("junk")
    assert described(read_tiles(tmp_path)) == [
        ("t2", "BH", "007"),
        ("t10", "BH", "007"),
        ("u", "Ca", "007"),
        ("v", "Ca", "8"),
        ("w", "Ca", None),
    ]


def test_other_images_are_cut_without_slivers(tmp_path):
    picture(tmp_path / "BH" / "a.png", 140, 200)
    assert [tile.box for tile in read_tiles(tmp_path).tiles] == [
        Box(0, 0, 128, 128),
        Box(0, 72, 128, 128),
    ]
    assert len(read_tiles(tmp_path, 64)) == 2 * 3
    with pytest.raises(InputError, match="smaller than a tile of 150"):
        read_tiles(tmp_path, 150)
    with pytest.raises(InputError, match="32 to 1024"):
        read_tiles(tmp_path, 0)
