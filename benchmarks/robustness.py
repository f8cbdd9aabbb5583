"""What a model makes of altered, spoilt, foreign and mixed tiles of unseen cases.

It learns from two thirds of the cases of colon-grades, once as Live does and once as Train does.
"""

import numpy as np
from accuracy import pixels, real_tiles
from scipy.ndimage import gaussian_filter, rotate
from skimage.color import rgb_from_hed
from timing import table

import napari_mmlbp as mm
from napari_mmlbp.features.cache import FeatureCache
from napari_mmlbp.features.input_spec import resize
from napari_mmlbp.model.folds import assign_folds, group_tiles
from napari_mmlbp.model.training import train

RANDOM = np.random.default_rng(0)
SIDE = 224


def restained(tile, haematoxylin, eosin):
    mixing = rgb_from_hed.T @ np.diag([haematoxylin, eosin, 1]) @ np.linalg.inv(rgb_from_hed.T)
    return 256 * np.exp(np.tensordot(mixing, np.log((tile + 1) / 256), 1)) - 1


def inked(tile, width):
    """A stroke of green, blue or black marker at a random angle."""
    colour = np.array([(20, 140, 60), (20, 40, 160), (15, 15, 15)][RANDOM.integers(3)])
    angle, (y, x) = RANDOM.uniform(0, np.pi), np.indices((SIDE, SIDE)) - SIDE / 2
    cover = 0.8 * gaussian_filter(1.0 * (abs(y * np.cos(angle) + x * np.sin(angle)) < width / 2), 3)
    return tile * (1 - cover) + cover * colour[:, None, None]


def mirrored(tile, side):
    return np.pad(tile, [(0, 0), *[(0, side - tile.shape[1])] * 2], "symmetric")


def with_disc(tile, other, share):
    radius = SIDE * np.sqrt(share / np.pi)
    y, x = np.indices((SIDE, SIDE)) - RANDOM.uniform(radius, SIDE - radius, (2, 1, 1))
    return np.where(np.hypot(y, x) < radius, other, tile)


ALTERED = {
    "unchanged": lambda tile: tile,
    "turned 30°, corners mirrored": lambda tile: rotate(
        tile, 30, (1, 2), False, order=1, mode="reflect"
    ),
    "half the magnification, mirrored out": lambda tile: resize(mirrored(tile, 2 * SIDE), SIDE),
    "twice the magnification": lambda tile: resize(tile[:, 56:168, 56:168], SIDE),
    "haematoxylin -30 %, eosin +30 %": lambda tile: restained(tile, 0.7, 1.3),
    "blurred, σ = 1 px": lambda tile: gaussian_filter(tile, (0, 1, 1)),
}
SPOILT = {
    "blurred, σ = 3 px": lambda tile: gaussian_filter(tile, (0, 3, 3)),
    "ink over a quarter": lambda tile: inked(tile, SIDE / 4),
    "noise added, σ = 40 of 255": lambda tile: tile + RANDOM.normal(0, 40, tile.shape),
    "noise alone": lambda tile: RANDOM.uniform(0, 255, tile.shape),
}


def predictions(models, tiles):
    """What each model says. They share one extractor."""
    stored = (np.clip(tile, 0, 255).round().astype(np.uint8) for tile in tiles)
    rows = np.array([models[0].extractor.row(tile[::-1], SIDE) for tile in stored])
    return [model.predict_features(rows) for model in models]


def percent(flags):
    return f"{100 * np.mean(flags):.1f}"


def spoilt_and_foreign(tiles):
    """Names, each with tiles that should not be `ok`."""
    yield from ((name, map(change, tiles)) for name, change in SPOILT.items())
    for name, label in ("fat", "ADIPOSE"), ("lymphocytes", "LYMPHO"), ("stroma", "STROMA"):
        chosen = [pixels(t) for t in real_tiles("colon-tissues").tiles if t.label == label][::2]
        yield name, [mirrored(tile, SIDE) for tile in chosen] + [resize(t, SIDE) for t in chosen]
    yield "prostate", (resize(pixels(t), SIDE) for t in real_tiles("prostate-zurich").tiles[::2])


def main():
    tiles, cache = real_tiles("colon-grades"), FeatureCache()
    folds = assign_folds(group_tiles(tiles).groups, tiles.truth, 3)
    known, unseen = (tiles.subset(np.flatnonzero(part)) for part in (folds > 0, folds == 0))
    models = [train(known, robust=robust, cache=cache) for robust in (False, True)]
    originals = [pixels(tile).astype(np.float32) for tile in unseen.tiles]

    def right_and_ok(change):
        for said in predictions(models, map(change, originals)):
            yield f"{percent(said.grade == unseen.truth)} / {percent(said.status == mm.Status.OK)}"

    def ok(some, grade=None):
        for said in predictions(models, some):
            yield percent((said.status == mm.Status.OK) & (grade is None or said.grade == grade))

    def mixed(label, share):
        of = {
            name: [originals[i] for i in np.flatnonzero(unseen.truth == n)]
            for n, name in enumerate(tiles.classes)
        }
        for tile in 3 * of["BH"]:
            yield with_disc(tile, of[label][RANDOM.integers(len(of[label]))], share)

    table(["right / `ok`, %", "Live", "Train"], ((n, *right_and_ok(f)) for n, f in ALTERED.items()))
    table(
        ["`ok`, %", "Live", "Train"], ((n, *ok(t)) for n, t in spoilt_and_foreign(originals[::3]))
    )
    discs = ("BH", 0), ("BH", 1 / 4), ("Ca", 1 / 8), ("Ca", 1 / 4), ("Ca", 1 / 3), ("IN", 1 / 4)
    table(
        ["BH and `ok`, %", "Live", "Train"],
        ((f"{share:.0%} {name}", *ok(mixed(name, share), 0)) for name, share in discs),
    )


if __name__ == "__main__":
    main()
