"""CPU per 224 × 224 tile beside `facebook/dinov2-small`, both on one thread.

It needs `torch` and `transformers`, which the product does not. Ours is the whole way from
pixels to grade and status with the starter model; the peer's is the embedding alone.
"""

import os
import time

import numpy as np
import torch
from accuracy import real_tiles
from timing import best, duration, table
from transformers import AutoModel

import napari_mmlbp as mm


def main():
    os.environ["MMLBP_THREADS"] = "1"
    torch.set_num_threads(1)
    tiles = [np.asarray(tile.image.open().data) for tile in real_tiles("colon-grades").tiles[::4]]
    model, strip = mm.load_model("colorectal-he"), mm.Cube(np.concatenate(tiles, axis=2), rgb=True)
    ours = best(lambda: model.predict(strip), 3, time.process_time) / len(tiles)
    network = AutoModel.from_pretrained("facebook/dinov2-small").eval()
    batch = torch.from_numpy(np.stack(tiles[:8])) / 255
    with torch.inference_mode():
        theirs = best(lambda: network(pixel_values=batch), 3, time.process_time) / len(batch)
    table(
        ["ours", "DINOv2-small", "ratio"],
        [[duration(ours), duration(theirs), f"{theirs / ours:.0f}×"]],
    )


if __name__ == "__main__":
    main()
