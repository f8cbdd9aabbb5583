"""Every recipe on both real sets, in case-grouped cross-validation. It takes some minutes."""

import sys

import numpy as np
from timing import DATA, table

import napari_mmlbp as mm


def real_tiles(name):
    """A real set; EMPTY is left out, since only two slides have it."""
    tiles = mm.read_tiles(DATA / name / "manifest.csv")
    return tiles.subset(index for index, tile in enumerate(tiles.tiles) if tile.label != "EMPTY")


def pixels(tile):
    return np.asarray(tile.image.open().data)


def figures(tiles, recipe):
    result = mm.evaluate(tiles, recipe, robust=False)
    spread = f" ± {100 * result.accuracy_sd:.1f}" if result.protocol.repeats > 1 else ""
    return f"{100 * result.accuracy:.1f}{spread}", f"{result.scores.calibration_error:.3f}"


def main(recipes):
    sets = {name: real_tiles(name) for name in ("colon-grades", "colon-tissues")}
    columns = ("accuracy, %", "calibration error")
    table(
        ["recipe", *(f"{name}: {column}" for name in sets for column in columns)],
        (
            [
                f"`{recipe}`",
                *(cell for t in sets.values() for cell in figures(t, recipe)),
            ]
            for recipe in recipes
        ),
    )
    table(
        ["set", "`default` with altered copies: the figure of `train`, %"],
        ((name, f"{100 * mm.train(t).validation.accuracy:.1f}") for name, t in sets.items()),
    )


if __name__ == "__main__":
    main(sys.argv[1:] or mm.RECIPES)
