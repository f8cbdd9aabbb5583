from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from tissues import texture, tile_set

import napari_mmlbp as mm
from napari_mmlbp.features.cache import FeatureCache
from napari_mmlbp.features.tile_checks import find_copies
from napari_mmlbp.model import evaluation, folds

BOX = mm.Box(0, 0, 48, 48)


def twice(change=lambda data: data):
    """Forty tiles of one texture with arbitrary labels, each again under another case."""
    ones = tile_set(["fine"], count=40, cases=40).tiles
    return mm.TileSet(
        tuple(
            mm.Tile(replace(tile.image.open(), data=data), BOX, "ab"[i % 2], f"{tile.case}{suffix}")
            for i, tile in enumerate(ones)
            for suffix, data in (
                ("", tile.image.open().data),
                (" again", change(tile.image.open().data)),
            )
        )
    )


@pytest.mark.parametrize("split", ["case", "tile"])
@pytest.mark.parametrize("change", [np.copy, lambda data: data[:, ::-1]])
def test_arbitrary_labels_on_copies_score_as_chance(split, change):
    result = mm.evaluate(twice(change), split=split, folds=5, repeats=1, robust=False)
    assert result.accuracy < 0.7 and result.grouping.count == 40
    assert "repeat another's pixels: 40" in result.notes[0]


def test_the_models_own_validation_keeps_copies_together():
    model = mm.train(twice())
    assert model.validation.accuracy < 0.7 and model.validation.groups == 40
    assert "repeat another's pixels: 40" in model.notes[0]


def test_inner_folds_keep_copies_together(monkeypatch):
    seen, fit = [], evaluation.fit_model
    monkeypatch.setattr(
        evaluation, "fit_model", lambda *a, **k: seen.append(fit(*a, **k)) or seen[-1]
    )
    mm.evaluate(twice(), folds=2, repeats=1)
    assert [(sum(m.tile_counts.values()), m.validation.groups) for m in seen] == [(40, 20)] * 2


def test_copies_in_any_format_depth_or_orientation_and_nothing_else(tmp_path):
    pixels = (texture("fine", 0, 3) // 40).astype(np.uint8)
    Image.fromarray(pixels.transpose(1, 2, 0)).save(tmp_path / "a.png")
    mm.write_ome_tiff(tmp_path / "b.ome.tif", mm.Cube(pixels.astype(np.uint16) * 257))
    turned = [np.rot90(side, k, (1, 2)) for side in (pixels, pixels[:, ::-1]) for k in range(4)]
    other = pixels.copy()
    other[0, 5, 5] += 1
    arrays = [*turned, pixels[::-1].astype("f4"), other, pixels * 0, pixels * 0]
    images = [
        mm.Source(tmp_path / "a.png"),
        mm.Source(tmp_path / "b.ome.tif"),
        *map(mm.Cube, arrays),
    ]
    tiles = mm.TileSet(tuple(mm.Tile(image, BOX, "a") for image in images))
    assert find_copies(tiles, FeatureCache()).tolist() == [0] * 11 + [1, 2, 3]


def test_a_class_of_one_picture_is_refused():
    tiles = tile_set().tiles
    with pytest.raises(mm.InputError, match="fine are all copies of one"):
        mm.train(mm.TileSet(tiles[:1] * 6 + tiles[12:]))


@pytest.mark.parametrize("seed", range(10))
def test_joining_gives_the_finest_groups_that_part_no_case_and_no_copies(seed):
    cases, copies = np.random.default_rng(seed).integers(40, size=(2, 30))
    linked = (cases[:, None] == cases) | (copies[:, None] == copies)
    reachable = np.linalg.matrix_power(linked, 30)
    groups = folds.joined(folds.numbered(cases), copies)
    assert np.array_equal(groups[:, None] == groups, reachable)
