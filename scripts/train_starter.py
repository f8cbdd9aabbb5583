"""Train a starter model, or measure the figures for its card (docs/starter-model.md).

python scripts/train_starter.py NAME [--card] [--data FOLDER]

The folder holds colon-grades, colon-normal, colon-tissues and prostate-zurich.
"""

import argparse
import sys
import tempfile
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

import napari_mmlbp as mm
from napari_mmlbp.features.alterations import altered
from napari_mmlbp.features.augmentation import OtherTissue, augment
from napari_mmlbp.features.cache import FeatureCache
from napari_mmlbp.features.extraction import FeatureExtractor, extract_tiles
from napari_mmlbp.features.input_spec import infer_input_spec, resize
from napari_mmlbp.model.folds import assign_folds, group_tiles
from napari_mmlbp.model.training import fit_model
from napari_mmlbp.samples.starter import STARTERS

LARGEST_BYTES = 15_000_000
SIDE = 224
FOREIGN = "foreign"
CARD_FOLDS = 3


class Borrowed(NamedTuple):
    """Tiles of another set, which are joined into mosaics with one of `across` tiles a side."""

    folder: str
    labels: tuple[str, ...]
    learned_as: str
    across: tuple[int, ...]
    count: int


class Starter(NamedTuple):
    folders: tuple[str, ...]
    renamed: dict[str, str]
    pixel_size: float
    is_estimate: bool
    copies: int
    borrowed: tuple[Borrowed, ...]


# For colon, one laboratory lends both known and foreign classes, so that the screen for foreign
# tissue cannot go by the laboratory. For prostate it may: there the grades travel poorly.
PLANS = {
    "colorectal-he": Starter(
        ("colon-grades", "colon-normal"),
        {},
        1.4,
        True,
        4,
        (
            Borrowed("colon-tissues", ("MUCOSA",), "Normal", (2, 3, 4), 500),
            Borrowed("colon-tissues", ("TUMOR",), "Ca", (2, 3, 4), 250),
            Borrowed(
                "colon-tissues",
                ("STROMA", "LYMPHO", "DEBRIS", "ADIPOSE"),
                FOREIGN,
                (1, 2, 3, 4),
                700,
            ),
            Borrowed("prostate-zurich", ("Benign", "G3", "G4", "G5"), FOREIGN, (1,), 300),
        ),
    ),
    "prostate-he": Starter(
        ("prostate-zurich",),
        dict.fromkeys(("G3", "G4", "G5"), "PCa"),
        0.46 * 375 / SIDE,
        False,
        8,
        (
            Borrowed("colon-tissues", ("STROMA",), FOREIGN, (2, 3), 200),
            Borrowed("colon-tissues", ("LYMPHO", "MUCOSA", "ADIPOSE"), FOREIGN, (1, 2, 3), 350),
            Borrowed("colon-grades", ("BH", "IN"), FOREIGN, (1,), 200),
        ),
    ),
}


def pixels(tile: mm.Tile) -> np.ndarray:
    return np.asarray(tile.image.open().data)


def own_tiles(plan: Starter, data: Path) -> mm.TileSet:
    def prepared(tile: mm.Tile) -> mm.Tile:
        label = plan.renamed.get(tile.label, tile.label)
        if tile.box.height == SIDE:
            return replace(tile, label=label)
        reduced = resize(pixels(tile), SIDE).round().clip(0, 255).astype(np.uint8)
        return mm.Tile(mm.Cube(reduced, rgb=True), mm.Box(0, 0, SIDE, SIDE), label, tile.case)

    sets = (mm.read_tiles(data / folder / "manifest.csv") for folder in plan.folders)
    return mm.TileSet(tuple(prepared(tile) for tiles in sets for tile in tiles.tiles))


def borrowed_tissue(
    plan: Starter, data: Path, extractor: FeatureExtractor, classes: tuple[str, ...]
) -> OtherTissue:
    """Mosaics of one class of one slide each. Two in three are altered."""
    random, rows, truth, slides = np.random.default_rng(0), [], [], []
    for source in plan.borrowed:
        tiles = mm.read_tiles(data / source.folder / "manifest.csv").tiles
        chosen, alike = [tile for tile in tiles if tile.label in source.labels], defaultdict(list)
        for tile in chosen:
            alike[tile.case, tile.label].append(tile)
        for turn, index in enumerate(np.resize(random.permutation(len(chosen)), source.count)):
            first, across = chosen[index], random.choice(source.across)
            others = alike[first.case, first.label]
            parts = [first, *(others[i] for i in random.integers(len(others), size=across**2 - 1))]
            turned = [np.rot90(pixels(part)[::-1], random.integers(4), (1, 2)) for part in parts]
            mosaic = np.block([turned[row * across :][:across] for row in range(across)])
            mosaic = resize(mosaic, SIDE) / 255
            rows.append(
                extractor.row(255 * (altered(mosaic, True, random) if turn % 3 else mosaic), SIDE)
            )
            truth.append(-1 if source.learned_as == FOREIGN else classes.index(source.learned_as))
            slides.append(first.case or first.name)
    groups = np.unique(slides, return_inverse=True)[1]
    return OtherTissue(np.array(rows), np.array(truth), groups)


def print_card(table, copies, other: OtherTissue) -> None:
    """Cross-validate all of training, thresholds and screens included."""
    tiles, said, foreign_ok = table.tiles, [], []
    folds = assign_folds(group_tiles(tiles).groups, tiles.truth, CARD_FOLDS)
    for fold in range(CARD_FOLDS):
        known, seen = np.flatnonzero(folds != fold), other.groups % CARD_FOLDS != fold
        part = OtherTissue(other.rows[seen], other.truth[seen], other.groups[seen])
        model = fit_model(table.subset(known), augmentation=copies.subset(known), other=part)
        said.append(model.predict_features(table.rows[folds == fold]))
        foreign = model.predict_features(other.rows[~seen & (other.truth < 0)])
        foreign_ok += list(foreign.status == mm.Status.OK)
    truth, every = tiles.truth[np.argsort(folds, kind="stable")], said[0].concatenate(said)
    right, ok = every.grade == truth, every.status == mm.Status.OK
    print(f"Right: {right.mean():.1%}; ok: {ok.mean():.1%}, of which right: {right[ok].mean():.1%}")
    print(f"Foreign tissue of held-out slides that is ok: {np.mean(foreign_ok):.1%}")
    for label, name in enumerate(tiles.classes):
        own = truth == label
        graded = np.bincount(every.grade[own], minlength=len(tiles.classes)) / own.sum()
        print(
            f"{name}: graded as {np.round(100 * graded)} %; ok {ok[own].mean():.1%}; "
            f"wrong and ok {(ok & ~right)[own].mean():.1%}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=PLANS)
    parser.add_argument("--card", action="store_true", help="measure, and write no model")
    parser.add_argument("--data", type=Path, default=Path(__file__).parents[2] / "shared/data")
    arguments = parser.parse_args()
    plan, path = PLANS[arguments.name], STARTERS[arguments.name]
    cache = FeatureCache(Path(tempfile.gettempdir()) / "mmlbp-starter-features")
    tiles = own_tiles(plan, arguments.data)
    extractor = FeatureExtractor(mm.RECIPES["default"], infer_input_spec(tiles, cache))
    table = extract_tiles(extractor, tiles, cache)
    copies = augment(table, plan.copies, cache)
    other = borrowed_tissue(plan, arguments.data, extractor, tiles.classes)
    if arguments.card:
        return print_card(table, copies, other)
    model = fit_model(table, augmentation=copies, other=other)
    if model.notes:
        sys.exit(" ".join(model.notes))
    scale = {"pixel_size": plan.pixel_size, "pixel_size_is_estimate": plan.is_estimate}
    spec = model.extractor.input_spec.model_copy(update=scale)
    replace(model, extractor=FeatureExtractor(extractor.recipe, spec)).save(path)
    if (size := path.stat().st_size) > LARGEST_BYTES:
        sys.exit(f"The model takes {size:,} bytes; the package allows {LARGEST_BYTES:,}.")
    print(f"{size:,} bytes; tiles {model.tile_counts}; {model.validation}")


if __name__ == "__main__":
    main()
