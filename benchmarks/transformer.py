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
from accuracy import real_tiles
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from timing import best, duration, table
from transformers import AutoModel

import napari_mmlbp as mm
from napari_mmlbp.features.input_spec import resize
from napari_mmlbp.model.folds import assign_folds, group_tiles

MEAN, SD = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], np.float32)[..., None, None]


@torch.inference_mode()
def accuracy(network, name):
    tiles = real_tiles(name)
    pixels = ((resize(np.asarray(t.image.open().data), 224) / 255 - MEAN) / SD for t in tiles.tiles)
    rows = np.array([network(torch.from_numpy(p[None])).pooler_output[0].numpy() for p in pixels])
    svm, groups = make_pipeline(StandardScaler(), SVC(C=10)), group_tiles(tiles).groups
    splits = (PredefinedSplit(assign_folds(groups, tiles.truth, 10, seed)) for seed in (1, 2, 3))
    right = [cross_val_predict(svm, rows, tiles.truth, cv=cv) == tiles.truth for cv in splits]
    return name, f"{100 * np.mean(right):.1f}"


def main():
    os.environ["MMLBP_THREADS"] = "1"
    torch.set_num_threads(1)
    network = AutoModel.from_pretrained("facebook/dinov2-small").eval()
    if "--accuracy" in sys.argv:
        sets = "colon-grades", "colon-tissues"
        table(["set", "DINOv2-small, %"], (accuracy(network, name) for name in sets))
        return
    tiles = [np.asarray(tile.image.open().data) for tile in real_tiles("colon-grades").tiles[::4]]
    model, strip = mm.load_model("colorectal-he"), mm.Cube(np.concatenate(tiles, axis=2), rgb=True)
    ours = best(lambda: model.predict(strip), 3, time.process_time) / len(tiles)
    batch = torch.from_numpy(np.stack(tiles[:8])) / 255
    with torch.inference_mode():
        theirs = best(lambda: network(pixel_values=batch), 3, time.process_time) / len(batch)
    table(
        ["ours", "DINOv2-small", "ratio"],
        [[duration(ours), duration(theirs), f"{theirs / ours:.0f}×"]],
    )


if __name__ == "__main__":
    main()
