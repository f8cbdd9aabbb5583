"""Train a starter model, or measure the figures for its card (docs/starter-model.md).

python scripts/train_starter.py NAME [--card] [--data FOLDER]

The folder holds colon-grades, colon-normal, colon-tissues and prostate-zurich.
"""

import argparse
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import astuple, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from sklearn.utils.extmath import randomized_svd
from starter_copies import diluted, elsewhere

import napari_mmlbp as mm
from napari_mmlbp.features.alterations import altered, recoloured
from napari_mmlbp.features.augmentation import Augmentation, Change, OtherTissue, augment
from napari_mmlbp.features.cache import FeatureCache
from napari_mmlbp.features.extraction import FeatureExtractor, FeatureTable, extract_tiles
from napari_mmlbp.features.input_spec import infer_input_spec
from napari_mmlbp.features.resampling import resize
from napari_mmlbp.model.base_learners import Space, standardise
from napari_mmlbp.model.folds import assign_folds, group_tiles
from napari_mmlbp.model.rejection import conformal_thresholds
from napari_mmlbp.model.training import fit_model
from napari_mmlbp.samples.starter import STARTERS

LARGEST_BYTES = 15_000_000
SIDE = 224
FOREIGN = "foreign"
CARD_FOLDS = 3


class Borrowed(NamedTuple):
    """Tiles of another set, joined into square mosaics. `across` lists their sides, in tiles."""

    folder: str
    labels: tuple[str, ...]
    learned_as: str
    across: tuple[int, ...]
    count: int


class Starter(NamedTuple):
    """What one starter model learns from, and how."""

    folders: tuple[str, ...]
    renamed: dict[str, str]
    pixel_size: float
    is_estimate: bool
    copies: int
    wide_copies: dict[str, int]
    """How many copies from `starter_copies` each class gets."""
    filler: str | None
    """The class that dilutes them; without one, stroma from colon-tissues does."""
    axes: int | None
    """With few tiles, each texture member keeps only so many dimensions: see `spaces`."""
    confident: float | None
    """The least confidence of an `ok` tile, in place of the higher one that the copies lead to."""
    borrowed: tuple[Borrowed, ...]


STROMA = Borrowed("colon-tissues", ("STROMA",), FOREIGN, (3,), 100)
# For colon, one laboratory lends both known and foreign classes, so that the screen for foreign
# tissue cannot go by the laboratory. For prostate it may: there the grades travel poorly.
PLANS = {
    "colorectal-he": Starter(
        folders=("colon-grades", "colon-normal"),
        renamed={},
        pixel_size=1.4,
        is_estimate=True,
        copies=4,
        wide_copies={"Normal": 400, "BH": 1100, "IN": 900, "Ca": 1100},
        filler=None,
        axes=None,
        confident=0.85,  # above it, over 98.5 % of the tiles of unseen cases are right
        borrowed=(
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
        folders=("prostate-zurich",),
        renamed=dict.fromkeys(("G3", "G4", "G5"), "PCa"),
        pixel_size=0.46 * 375 / SIDE,
        is_estimate=False,
        copies=8,
        wide_copies={"Benign": 1100, "PCa": 1900},
        filler="Benign",
        axes=48,
        confident=None,
        borrowed=(
            Borrowed("colon-tissues", ("STROMA",), FOREIGN, (2, 3), 200),
            Borrowed("colon-tissues", ("LYMPHO", "MUCOSA", "ADIPOSE"), FOREIGN, (1, 2, 3), 350),
            Borrowed("colon-grades", ("BH", "IN"), FOREIGN, (1,), 200),
        ),
    ),
}


def pixels(tile: mm.Tile) -> np.ndarray:
    return np.asarray(tile.image.open().data)


def shades(tile: mm.Tile) -> np.ndarray:
    """Blue, green and red from 0 to 1."""
    return pixels(tile)[::-1] / np.float32(255)


def source_tiles(plan: Starter, data: Path) -> list[mm.Tile]:
    sets = (mm.read_tiles(data / folder / "manifest.csv") for folder in plan.folders)
    return [tile for tiles in sets for tile in tiles.tiles]


def own_tiles(plan: Starter, data: Path) -> mm.TileSet:
    def prepared(tile: mm.Tile) -> mm.Tile:
        label = plan.renamed.get(tile.label, tile.label)
        if tile.box.height == SIDE:
            return replace(tile, label=label)
        reduced = resize(pixels(tile), SIDE).round().clip(0, 255).astype(np.uint8)
        return mm.Tile(mm.Cube(reduced, rgb=True), mm.Box(0, 0, SIDE, SIDE), label, tile.case)

    return mm.TileSet(tuple(map(prepared, source_tiles(plan, data))))


def mosaics(
    source: Borrowed, data: Path, random: np.random.Generator
) -> Iterator[tuple[np.ndarray, str]]:
    """`source.count` mosaics of one class of one slide each, with the slide's name."""
    tiles = mm.read_tiles(data / source.folder / "manifest.csv").tiles
    chosen, alike = [tile for tile in tiles if tile.label in source.labels], defaultdict(list)
    for tile in chosen:
        alike[tile.case, tile.label].append(shades(tile))
    for index in np.resize(random.permutation(len(chosen)), source.count):
        first, across = chosen[index], random.choice(source.across)
        others = alike[first.case, first.label]
        parts = [shades(first), *(others[i] for i in random.integers(len(others), size=across**2))]
        turned = [np.rot90(part, random.integers(4), (1, 2)) for part in parts]
        mosaic = np.block([turned[row * across :][:across] for row in range(across)])
        yield resize(mosaic, SIDE), first.case or first.name


def borrowed_tissue(plan: Starter, data: Path, table: FeatureTable) -> OtherTissue:
    """A third of the mosaics stay as they are, and a third are altered in each of the two ways."""
    random, rows, truth, slides = np.random.default_rng(0), [], [], []
    for source in plan.borrowed:
        is_foreign = source.learned_as == FOREIGN
        for turn, (mosaic, slide) in enumerate(mosaics(source, data, random)):
            if turn % 3 == 1:
                mosaic = altered(mosaic, True, random)
            elif turn % 3 == 2:
                mosaic = elsewhere(mosaic, SIDE, random)
            rows.append(table.extractor.row(255 * mosaic, SIDE))
            truth.append(-1 if is_foreign else table.tiles.classes.index(source.learned_as))
            slides.append(slide)
    groups = np.unique(slides, return_inverse=True)[1]
    return OtherTissue(np.array(rows), np.array(truth), groups)


def wide_copies(plan: Starter, data: Path, table: FeatureTable) -> Augmentation:
    """Copies from `starter_copies`. Half are diluted, with glass or with benign tissue.

    The sources' tiles were chosen for being pure. Without dilution, whichever class happens to
    hold the most stroma and glass would claim every mixed tile.
    """
    random, truth, classes = np.random.default_rng(0), table.tiles.truth, table.tiles.classes
    originals, rows, pairs = [shades(tile) for tile in source_tiles(plan, data)], [], []
    stroma = [] if plan.filler else [mosaic for mosaic, _ in mosaics(STROMA, data, random)]
    for name, count in plan.wide_copies.items():
        own = np.flatnonzero(truth == classes.index(name))
        for source in np.resize(random.permutation(own), count):
            tile, donor, chance = originals[source], source, random.random()
            if chance < 0.15:
                glass = np.quantile(tile, 0.995, axis=(1, 2), keepdims=True)
                tile = diluted(tile, glass, 0.4, random)
            elif chance < 0.5 and plan.filler:
                donor = random.choice(np.flatnonzero(truth == classes.index(plan.filler)))
                tile = diluted(tile, originals[donor], 0.55, random)
            elif chance < 0.5:  # in the tile's colours, but flatter and paler
                mean, spread = tile.mean((1, 2), keepdims=True), tile.std((1, 2), keepdims=True)
                filler = recoloured(stroma[random.integers(len(stroma))], tile)
                tile = diluted(tile, mean + 0.6 * (filler - mean) + 0.5 * spread, 0.4, random)
            rows.append(table.extractor.row(255 * elsewhere(tile, SIDE, random), SIDE))
            pairs.append((source, donor))
    return Augmentation(np.array(rows), np.full(len(rows), Change.ALTERED), *np.transpose(pairs))


def examples(plan: Starter, data: Path) -> tuple[FeatureTable, Augmentation, OtherTissue]:
    cache = FeatureCache(Path(tempfile.gettempdir()) / "mmlbp-starter-features")
    tiles = own_tiles(plan, data)
    extractor = FeatureExtractor(mm.RECIPES["default"], infer_input_spec(tiles, cache))
    table = extract_tiles(extractor, tiles, cache)
    both = astuple(augment(table, plan.copies, cache)), astuple(wide_copies(plan, data, table))
    copies = Augmentation(*map(np.concatenate, zip(*both, strict=True)))
    return table, copies, borrowed_tissue(plan, data, table)


def spaces(table: FeatureTable, copies: Augmentation, count: int) -> Iterator[Space]:
    """For each member, the principal axes of the tiles, each tile as the mean of its copies.

    Averaging removes what an alteration changes, so the axes are those along which tissue differs.
    """
    rows, sources = copies.of(Change.ALTERED)
    every = np.concatenate([table.rows, rows])
    for plan in table.extractor.plans:
        space = standardise(every, plan.columns)
        if len(plan.columns) > count:
            points = space(rows).astype(np.float32)
            means = np.array([points[sources == tile].mean(axis=0) for tile in np.unique(sources)])
            space = replace(space, axes=randomized_svd(means, count, random_state=0)[2].T)
        yield space


def eased(model: mm.Model, confident: float) -> mm.Model:
    """The model with a lower threshold for `ok`. What is stricter for one class stays so."""
    old, held = model.thresholds, model.held_out
    plausible = conformal_thresholds(held.probabilities, held.truth, confident)
    np.minimum(plausible, old.plausible, out=plausible, where=old.plausible < 1 - old.confident)
    new = {"confident": np.array(confident), "plausible": tuple(map(tuple, plausible.tolist()))}
    return replace(model, thresholds=replace(old, **new))


def trained(
    plan: Starter, table: FeatureTable, copies: Augmentation, other: OtherTissue
) -> mm.Model:
    reduced = list(spaces(table, copies, plan.axes)) if plan.axes else None
    model = fit_model(table, augmentation=copies, other=other, spaces=reduced)
    if model.notes:
        sys.exit(" ".join(model.notes))
    if plan.confident:
        model = eased(model, plan.confident)
    scale = {"pixel_size": plan.pixel_size, "pixel_size_is_estimate": plan.is_estimate}
    spec = model.extractor.input_spec.model_copy(update=scale)
    return replace(model, extractor=FeatureExtractor(model.extractor.recipe, spec))


def print_card(
    plan: Starter, table: FeatureTable, copies: Augmentation, other: OtherTissue
) -> None:
    """Cross-validate all of training, thresholds and screens included."""
    tiles, said, foreign_ok = table.tiles, [], []
    folds = assign_folds(group_tiles(tiles).groups, tiles.truth, CARD_FOLDS)
    for fold in range(CARD_FOLDS):
        known, seen = np.flatnonzero(folds != fold), other.groups % CARD_FOLDS != fold
        part = OtherTissue(other.rows[seen], other.truth[seen], other.groups[seen])
        model = trained(plan, table.subset(known), copies.subset(known), part)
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
    measured = examples(plan, arguments.data)
    if arguments.card:
        return print_card(plan, *measured)
    (model := trained(plan, *measured)).save(path)
    if (size := path.stat().st_size) > LARGEST_BYTES:
        sys.exit(f"The model takes {size:,} bytes; the package allows {LARGEST_BYTES:,}.")
    print(f"{size:,} bytes; tiles {model.tile_counts}; {model.validation}")


if __name__ == "__main__":
    main()
