"""What the default recipe makes of altered and foreign tiles of unseen cases (colon-grades)."""

import numpy as np
from accuracy import real_tiles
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


ALTERED = {
    "unchanged": lambda tile: tile,
    "flipped": lambda tile: tile[:, ::-1],
    "turned 90°": lambda tile: np.rot90(tile, 1, (1, 2)),
    "turned 30°, corners mirrored": lambda tile: rotate(tile, 30, (1, 2), False, mode="reflect"),
    "30 % darker": lambda tile: 0.7 * tile,
    "haematoxylin +10 %, eosin -10 %": lambda tile: restained(tile, 1.1, 0.9),
    "haematoxylin -10 %, eosin +10 %": lambda tile: restained(tile, 0.9, 1.1),
    "red +5 %, blue -5 %": lambda tile: tile * np.array([1.05, 1, 0.95])[:, None, None],
}
SPOILT = {
    "blurred, σ = 1 px": lambda tile: gaussian_filter(tile, (0, 1, 1)),
    "blurred, σ = 3 px": lambda tile: gaussian_filter(tile, (0, 3, 3)),
    "ink over a quarter": lambda tile: inked(tile, SIDE / 4),
    "noise": lambda tile: RANDOM.uniform(0, 255, tile.shape),
    "bare glass": lambda tile: RANDOM.normal(235, 3, tile.shape),
}


def pixels(tile):
    return np.asarray(tile.image.open().data, np.float32)


def predictions(model, tiles):
    stored = (np.clip(tile, 0, 255).round().astype(np.uint8) for tile in tiles)
    rows = np.array([model.extractor.row(tile[::-1], SIDE) for tile in stored])
    return model.predict_features(rows)


def main():
    tiles, cache = real_tiles("colon-grades"), FeatureCache()
    folds = assign_folds(group_tiles(tiles).groups, tiles.truth, 5)
    models = [train(tiles.subset(np.flatnonzero(folds != f)), cache=cache) for f in range(5)]
    originals = [pixels(tile) for tile in tiles.tiles]

    def measure(change):
        right, ok = [], []
        for fold, model in enumerate(models):
            held = np.flatnonzero(folds == fold)
            said = predictions(model, (change(originals[index]) for index in held))
            right += list(said.probabilities.argmax(axis=1) == tiles.truth[held])
            ok += list(said.status == mm.Status.OK)
        return f"{100 * np.mean(right):.1f}", f"{100 * np.mean(ok):.1f}"

    def foreign(label):
        chosen = [pixels(t) for t in real_tiles("colon-tissues").tiles if t.label == label]
        mirrored = [np.pad(tile, ((0, 0), (0, 74), (0, 74)), "symmetric") for tile in chosen]
        said = predictions(models[0], mirrored + [resize(tile, SIDE) for tile in chosen])
        return f"{100 * np.mean(said.status == mm.Status.OK):.1f}"

    table(["tiles", "accuracy, %", "`ok`, %"], ((n, *measure(f)) for n, f in ALTERED.items()))
    rows = [(name, measure(change)[1]) for name, change in SPOILT.items()]
    rows += [("fat", foreign("ADIPOSE")), ("lymphocytes", foreign("LYMPHO"))]
    table(["tiles", "`ok`, %"], rows)


if __name__ == "__main__":
    main()
