from dataclasses import replace

import numpy as np
import pytest
from tissues import WAVELENGTHS, texture, tile_set

import napari_mmlbp as mm
from napari_mmlbp.learn.forecast import forecast


@pytest.mark.parametrize("relabelled", [False, True])
def test_a_forecast_is_most_of_what_retraining_does(relabelled):
    cube = mm.Cube(texture("fibres", 5, shape=(48, 48 * 12)), WAVELENGTHS)
    windows = [mm.Box(0, 48 * n, 48, 48) for n in range(12)]
    known = tile_set(count=80, cases=8).tiles
    before = mm.train(mm.TileSet(known))
    wrong = before.grade(cube, windows[:1]).labels[0]
    (right,) = set(before.classes) - {wrong}
    new = [mm.Tile(cube, window, right, "new") for window in windows[:2]]
    if relabelled:
        before = mm.train(mm.TileSet((*known, *(replace(tile, label=wrong) for tile in new))))
    said, rows = before.grade(cube, windows), before.measure(cube, windows)
    foreseen = forecast(before, rows, said, np.arange(2), np.full(2, before.classes.index(right)))
    after = mm.train(mm.TileSet((*known, *new))).grade(cube, windows)
    change = np.abs(after.votes - said.votes).mean()
    assert change > 0.15
    assert np.abs(after.votes - foreseen.votes).mean() < change / 4
    assert foreseen.labels == after.labels
