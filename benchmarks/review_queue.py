"""Labels chosen by the review queue beside random ones, on unseen cases of colon-grades.

For each of ten seeds, a third of the cases is set aside, and both start from five tiles a class.
The model is retrained after every five labels.
"""

import numpy as np
from accuracy import real_tiles
from timing import table

from napari_mmlbp.features.cache import FeatureCache
from napari_mmlbp.features.extraction import FeatureExtractor, extract_tiles
from napari_mmlbp.features.input_spec import infer_input_spec
from napari_mmlbp.features.tileset import MIN_TILES
from napari_mmlbp.learn.recipes import RECIPES
from napari_mmlbp.model.folds import assign_folds, group_tiles
from napari_mmlbp.model.training import fit_model

COUNTS = (50, 100, 150, 200, 250, 400)
BATCH = 5


def simulate(features, seed):
    tiles, rows = features.tiles, features.rows
    random = np.random.default_rng(seed)
    unseen = assign_folds(group_tiles(tiles).groups, tiles.truth, 3, seed) == seed % 3
    pool = random.permutation(np.flatnonzero(~unseen))
    start = [i for k in range(len(tiles.classes)) for i in pool[tiles.truth[pool] == k][:MIN_TILES]]
    others = [index for index in pool if index not in start]

    def trained(chosen):
        return fit_model(features.subset(chosen))

    def accuracy(model):
        return np.mean(model.predict_features(rows[unseen]).grade == tiles.truth[unseen])

    at_random = [accuracy(trained((start + others)[:count])) for count in COUNTS]
    by_queue, chosen = [], list(start)
    while len(chosen) <= COUNTS[-1]:
        model = trained(chosen)
        if len(chosen) in COUNTS:
            by_queue.append(accuracy(model))
        left = np.setdiff1d(pool, chosen)
        chosen += list(
            left[np.argsort(-model.predict_features(rows[left]).margin_uncertainty)[:BATCH]]
        )
    return at_random, by_queue


def main():
    tiles = real_tiles("colon-grades")
    extractor = FeatureExtractor(RECIPES["default"], infer_input_spec(tiles, FeatureCache()))
    features = extract_tiles(extractor, tiles)
    means = np.mean([simulate(features, seed) for seed in range(10)], axis=0)
    named = zip(("at random", "by the queue"), means, strict=True)
    table(["labels", *map(str, COUNTS)], ([n, *(f"{100 * a:.1f} %" for a in m)] for n, m in named))


if __name__ == "__main__":
    main()
