"""CPU per 224 × 224 tile beside `facebook/dinov2-small`, both on one thread.

It needs `torch` and `transformers`, which the product does not. Ours is the whole way from
pixels to grade and status with the starter model; the peer's is the embedding alone.
`--accuracy` instead cross-validates its embeddings with an RBF SVM, on the folds of accuracy.py.
"""

import os
import sys
import time

import numpy as np
import torch
from accuracy import pixels, real_tiles
from embedding import embeddings, network, svm
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from timing import best, duration, table

import napari_mmlbp as mm
from napari_mmlbp.model.folds import assign_folds, group_tiles


def accuracy(name):
    tiles = real_tiles(name)
    rows, groups = embeddings(map(pixels, tiles.tiles)), group_tiles(tiles).groups
    splits = (PredefinedSplit(assign_folds(groups, tiles.truth, 10, seed)) for seed in (1, 2, 3))
    right = [cross_val_predict(svm(), rows, tiles.truth, cv=cv) == tiles.truth for cv in splits]
    return name, f"{100 * np.mean(right):.1f}"


def main():
    os.environ["MMLBP_THREADS"] = "1"
    if "--accuracy" in sys.argv:
        sets = "colon-grades", "colon-tissues"
        table(["set", "DINOv2-small, %"], map(accuracy, sets))
        return
    tiles = [pixels(tile) for tile in real_tiles("colon-grades").tiles[::4]]
    model, strip = mm.load_model("colorectal-he"), mm.Cube(np.concatenate(tiles, axis=2), rgb=True)
    ours = best(lambda: model.predict(strip), 3, time.process_time) / len(tiles)
    batch = torch.from_numpy(np.stack(tiles[:8])) / 255
    with torch.inference_mode():
        theirs = best(lambda: network()(pixel_values=batch), 3, time.process_time) / len(batch)
    table(
        ["ours", "DINOv2-small", "ratio"],
        [[duration(ours), duration(theirs), f"{theirs / ours:.0f}×"]],
    )


if __name__ == "__main__":
    main()
