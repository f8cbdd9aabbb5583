"""The pixel classifier: a small neural network that learns from the marked pixels."""

import zlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import NamedTuple

import numpy as np
from scipy.special import log_softmax, softmax

from napari_mmlbp.core.annotations import Annotation
from napari_mmlbp.core.geometry import bounding_box
from napari_mmlbp.core.grid import Box
from napari_mmlbp.core.jobs import Progress, no_progress, parallel_map, single_threaded_algebra
from napari_mmlbp.features.cache import FeatureCache
from napari_mmlbp.features.dense import SCALES, Block, DenseImage
from napari_mmlbp.features.input_spec import InputSpec, header
from napari_mmlbp.features.tileset import MarkedImage, TileSet, numbered
from napari_mmlbp.model.folds import assign_folds

_MOST_BLOCKS, _CELLS_PER_BLOCK, _FEWEST_PER_CLASS = 48, 600, 60
_HIDDEN, _BATCH, _RATE, _DECAY, _NOISE = 32, 256, 0.01, 1.0, 0.8
_STEPS = 120, 500  # the fewest and the most
_TILE_WEIGHTS = 0, 0.4, 0.6, 0.8
_WORTH_TILES = 0.04  # the tiles get a say only where that saves this share of errors
_SPECKLED = 0.25  # or where the pixels alone are wrong so often that their map is noise
_RIDGE, _RIDGE_SHARPNESS = 0.1, 2.5
_INTERCEPT = 10  # a constant feature, so large that the ridge hardly shrinks its weight
_LEAST_PROBABILITY = 0.01


@dataclass(frozen=True, eq=False)
class PixelClassifier:
    """`logits = relu(Σ first[scale] @ features[scale] + first_bias) @ second + second_bias`."""

    first: np.ndarray
    """Shape (scale, hidden unit, map)."""
    first_bias: np.ndarray
    second: np.ndarray
    """Shape (hidden unit, class)."""
    second_bias: np.ndarray
    usual: np.ndarray
    """Shape (2, map): the mean of a training cell's surroundings, and how far those stray."""
    tile_weight: np.ndarray
    """From 0 to 1: how much the grade of the tile around a point counts."""

    def logits(self, image: DenseImage, block: Block) -> np.ndarray:
        """Shape (class, row, column), for the cells of one block."""
        hidden = sum(image.features(block, self.first), self.first_bias[:, None, None])
        return np.tensordot(self.second.T, hidden.clip(min=0), 1) + self.second_bias[:, None, None]

    def strangeness(self, image: DenseImage, block: Block) -> np.ndarray:
        """For every fourth cell, how unlike training it is: 1 at the limit of what was seen."""
        centre, spread = self.usual[:, :, None, None]
        return (((image.surroundings(block) - centre) / spread) ** 2).mean(axis=0)


def with_tiles(logits: np.ndarray, tiles: np.ndarray, weight: float, axis: int = 0) -> np.ndarray:
    """Probabilities from the pixel classifier's logits and the probabilities of the tiles."""
    if not weight:
        return softmax(logits, axis)
    own = np.maximum(log_softmax(logits, axis), np.log(_LEAST_PROBABILITY))
    return softmax((1 - weight) * own + weight * np.log(tiles + _LEAST_PROBABILITY), axis)


@dataclass(frozen=True, eq=False)
class MarkedCells:
    """A sample of the cells under people's marks, one row each."""

    features: np.ndarray
    """Shape (cell, scale × map)."""
    truth: np.ndarray
    tile: np.ndarray
    """The training tile that the cell lies in, or -1."""
    groups: np.ndarray
    """Shape (cell, 4): its case, image, block and small square, each numbered."""

    def of(self, rows: np.ndarray) -> "MarkedCells":
        """Some of the cells."""
        return MarkedCells(*(getattr(self, each.name)[rows] for each in fields(self)))

    def folds(self, count: int) -> np.ndarray:
        """Each cell's fold. They keep the widest of `groups` whole that every class allows."""
        classes = np.unique(self.truth)
        for level, groups in enumerate(self.groups.T):
            if level == 3 or all(len(np.unique(groups[self.truth == k])) > 1 for k in classes):
                break
        return assign_folds(np.unique(groups, return_inverse=True)[1], self.truth, count)


class _Sample(NamedTuple):
    features: np.ndarray
    cells: np.ndarray

    @property
    def nbytes(self) -> int:
        return self.features.nbytes


def sample_marks(
    tiles: TileSet, spec: InputSpec, cache: FeatureCache, progress: Progress = no_progress
) -> MarkedCells | None:
    """The features of some cells under the marks of `tiles`.

    Returns
    -------
    MarkedCells or None
        None if only whole tiles or images were labelled, or some class has no mark on tissue.
    """
    classes = tiles.classes
    if not any(_has_borders(image, classes, cache) for image in tiles.marked):
        return None
    chosen = _choose_images(tiles)
    images = {n: DenseImage(tiles.marked[n].image.open(), spec, cache) for n in chosen}
    marked: dict[tuple[int, Block], list[Annotation]] = defaultdict(list)
    for number, image in images.items():
        for mark in tiles.marked[number].marks:
            for block in image.blocks_under(bounding_box(mark.geometry)):
                marked[number, block].append(mark)

    def sample(place: tuple[int, Block]) -> tuple[np.ndarray, ...]:
        (number, block), image = place, images[place[0]]
        labels, owner = labelled[place], tiles.marked[number]
        key = f"marked {image.key(block)} {zlib.crc32(labels.tobytes())} {labels.max()}"
        features, cells = cache.memo(key, lambda: _sample_block(image, block, labels))
        rows, columns = image.centres(image.box(block))
        y, x = rows[cells // len(columns)], columns[cells % len(columns)]
        tile = np.full(len(cells), -1)
        for index in tiles.by_image.get(owner.image, ()):
            top, left, height, width = tiles.tiles[index].box
            if top <= y.max() and top + height > y.min() and left <= x.max():
                tile[(y >= top) & (y < top + height) & (x >= left) & (x < left + width)] = index
        order = list(labelled).index(place)
        square = 16 * order + cells // len(columns) // 16 * 4 + cells % len(columns) // 16
        groups = np.broadcast_arrays(cases[number], number, order, square)
        return features, labels.ravel()[cells].astype(int), tile, np.stack(groups, axis=1)

    labelled = _label_blocks(images, marked, classes)
    cases = numbered(each.case or n for n, each in enumerate(tiles.marked))
    for image in {images[number] for number, _ in labelled}:
        image.reference()
    parts = []
    with single_threaded_algebra():
        for part in parallel_map(sample, labelled):
            parts.append(part)
            progress("Measuring the marked pixels", len(parts), len(labelled))
    if not parts:
        return None
    cells = MarkedCells(*map(np.concatenate, zip(*parts, strict=True)))
    return cells if len(np.unique(cells.truth)) == len(classes) else None


def _has_borders(image: MarkedImage, classes: Sequence[str], cache: FeatureCache) -> bool:
    """Whether any mark says where a class ends, as a label for a tile or a whole image does not."""
    drawn = [mark for mark in image.marks if mark.label in classes and not mark.is_tile]
    if not drawn:
        return False
    cube = header(image.image, cache, image.image.key)
    whole = Box(0, 0, cube.height, cube.width)
    return any(bounding_box(mark.geometry) != whole for mark in drawn) or (
        len({mark.label for mark in drawn}) > 1
    )


def _choose_images(tiles: TileSet) -> list[int]:
    """The marked images to look at: for each class by turns, the newest first."""
    by_class = [
        [n for n, image in enumerate(tiles.marked) if any(m.label == name for m in image.marks)]
        for name in tiles.classes
    ]
    return sorted(_by_turns([numbers[::-1] for numbers in by_class])[:_MOST_BLOCKS])


def _label_blocks(
    images: dict[int, DenseImage],
    marked: dict[tuple[int, Block], list[Annotation]],
    classes: Sequence[str],
) -> dict[tuple[int, Block], np.ndarray]:
    """The labels of up to `_MOST_BLOCKS` blocks, taken from each class and image by turns.

    Those with the smallest marks come first, so that a correction is never left out for the sake
    of a large outline. Ties go by a hash, which spreads them and seldom changes.
    """

    def urgency(place: tuple[int, Block], name: str) -> tuple[float, int]:
        areas = [mark.geometry.area for mark in marked[place] if mark.label == name]
        return np.log10(min(areas) + 1) // 1, zlib.crc32(repr(place).encode())

    queues = []
    for name in classes:
        by_image = defaultdict(list)
        for place, marks in marked.items():
            if any(mark.label == name for mark in marks):
                by_image[place[0]].append(place)
        ranked = [sorted(own, key=lambda p, n=name: urgency(p, n)) for own in by_image.values()]  # type: ignore[misc]
        queues.append(_by_turns(ranked))
    labelled = {}
    for place in _by_turns(queues):
        if (labels := images[place[0]].labels(place[1], marked[place], classes)).max() >= 0:
            labelled[place] = labels
        if len(labelled) == _MOST_BLOCKS:
            break
    return dict(sorted(labelled.items()))


def _by_turns(queues: Sequence[Sequence]) -> list:
    """The first of each queue, then the second of each, and so on, without repeats."""
    turns = ((turn, item) for queue in queues for turn, item in enumerate(queue))
    return list(dict.fromkeys(item for _, item in sorted(turns, key=lambda pair: pair[0])))


def _sample_block(image: DenseImage, block: Block, labels: np.ndarray) -> _Sample:
    cells = np.random.default_rng(0).permutation(np.flatnonzero(labels >= 0))
    truth, taken = labels.ravel()[cells], np.arange(len(cells)) < _CELLS_PER_BLOCK
    for label in np.unique(truth):
        taken[np.flatnonzero(truth == label)[:_FEWEST_PER_CLASS]] = True
    rows, columns = np.divmod(cells := cells[taken], labels.shape[1])
    features = np.concatenate([maps[:, rows, columns] for maps in image.features(block)])
    return _Sample(np.ascontiguousarray(features.T), cells)


@single_threaded_algebra()
def fit_pixel_classifier(cells: MarkedCells, held_out: np.ndarray) -> PixelClassifier:
    """Train on marked cells. `held_out` gives each training tile's out-of-fold probabilities."""
    centre, spread = cells.features.mean(axis=0), cells.features.std(axis=0) + 1e-3
    standard = replace(cells, features=(cells.features - centre) / spread)
    first, first_bias, second, second_bias = _fit_network(standard, held_out.shape[1])
    first = first / spread[:, None]
    around = slice(2 * len(centre) // SCALES, 3 * len(centre) // SCALES)
    # A map that barely varies under the marks must not make everything else look strange.
    leeway = spread[around] + 0.25 * cells.features[:, : len(centre) // SCALES].std(axis=0)
    distances = (((cells.features[:, around] - centre[around]) / leeway) ** 2).mean(axis=1)
    limit = np.sqrt(max(np.quantile(distances, 0.99), 1))
    return PixelClassifier(
        np.ascontiguousarray(first.reshape(SCALES, -1, _HIDDEN).transpose(0, 2, 1)),
        first_bias - centre @ first,
        second,
        second_bias,
        np.array([centre[around], leeway * limit], np.float32),
        np.array(_tile_weight(standard, held_out), np.float32),
    )


def _fit_network(cells: MarkedCells, classes: int) -> list[np.ndarray]:
    """Adam with weight decay, on noisy copies of standardised features. It is seeded.

    Part of the noise is drawn from how a class differs between blocks, so that the network leans
    on what stays the same from one patient or place to the next.
    """
    x, truth, random = cells.features, cells.truth, np.random.default_rng(0)
    noise = _NOISE * random.standard_normal((8 * _BATCH, x.shape[1]), np.float32)
    shifts = _shifts(cells)
    noise += random.standard_normal((len(noise), len(shifts)), np.float32) @ shifts
    sizes = (x.shape[1], _HIDDEN), (_HIDDEN,), (_HIDDEN, classes), (classes,)
    ends = np.cumsum([np.prod(size) for size in sizes])
    flat, gradient, mean, square = np.zeros((4, ends[-1]), np.float32)
    (w1, b1, w2, b2), (g1, gb1, g2, gb2) = (
        [part.reshape(size) for part, size in zip(np.split(each, ends[:-1]), sizes, strict=True)]
        for each in (flat, gradient)
    )
    w1[:], w2[:] = (
        random.normal(0, 0.5 / np.sqrt(len(w1)), w1.shape),
        random.normal(0, 0.1, w2.shape),
    )
    targets = np.eye(classes, dtype=np.float32)[truth] * 0.98 + np.float32(0.02 / classes)
    # A class with under half the usual number of cells is drawn as if it had that many.
    counts = np.bincount(truth, minlength=classes).clip(min=1)
    chance = np.maximum(np.median(counts) / (2 * counts), 1)[truth]
    steps = int(np.clip(8 * len(x) / _BATCH, *_STEPS))
    batches = random.choice(len(x), (steps, _BATCH), p=chance / chance.sum())
    for step, (batch, at) in enumerate(
        zip(batches, random.integers(7 * _BATCH, size=steps), strict=True), 1
    ):
        inputs = x[batch]
        inputs += noise[at : at + _BATCH]
        hidden = np.maximum(inputs @ w1 + b1, 0)
        error = (softmax(hidden @ w2 + b2, axis=1) - targets[batch]) / _BATCH
        back = (error @ w2.T) * (hidden > 0)
        g1[:], gb1[:], g2[:], gb2[:] = inputs.T @ back, back.sum(0), hidden.T @ error, error.sum(0)
        mean += 0.1 * (gradient - mean)
        square += 0.01 * (gradient**2 - square)
        move = mean / (np.sqrt(square / (1 - 0.99**step)) + 1e-8) / (1 - 0.9**step)
        flat -= _RATE * (1 - step / (steps + 1)) * (move + _DECAY * flat)
    return [w1, b1, w2, b2]


def _shifts(cells: MarkedCells) -> np.ndarray:
    """How each class's mean in each block differs from its mean overall, scaled to be summed."""
    x, truth, blocks = cells.features, cells.truth, cells.groups[:, 2]
    pairs, pair, counts = np.unique(
        np.c_[truth, blocks], axis=0, return_inverse=True, return_counts=True
    )
    sums = np.equal.outer(np.arange(len(pairs)), pair.ravel()).astype(np.float32) @ x
    same = np.equal.outer(pairs[:, 0], pairs[:, 0])
    shifts = (sums / counts[:, None] - same @ sums / (same @ counts)[:, None])[counts > 10]
    return (shifts / np.sqrt(max(len(shifts), 1))).astype(np.float32)


def _tile_weight(cells: MarkedCells, held_out: np.ndarray) -> float:
    """The weight for the tiles that does best on held-out cells.

    Stroma and epithelium differ in every cell, so the tiles get none, and borders are sharp. Grades
    differ in architecture, which takes a tile to see. Ridge regression stands in for the network.
    """
    cells = cells.of(np.arange(0, len(cells.truth), 1 + len(cells.truth) // 4000))
    folds, classes = cells.folds(4), held_out.shape[1]
    x = np.c_[cells.features, np.full(len(folds), _INTERCEPT, np.float32)]
    targets = 2 * np.eye(classes, dtype=np.float32)[cells.truth] - 1
    grams = [x[folds == fold].T @ x[folds == fold] for fold in range(folds.max() + 1)]
    logits = np.zeros_like(targets)
    for fold, gram in enumerate(grams):
        held = folds == fold
        system = sum(grams) - gram + _RIDGE * len(x) * np.eye(x.shape[1], dtype=np.float32)
        weights = np.linalg.solve(system, x[~held].T @ targets[~held])
        logits[held] = _RIDGE_SHARPNESS * x[held] @ weights
    # In a tile that was too mixed to learn from, the tile's grade tells nothing.
    tiles = np.r_[held_out, np.full((1, classes), 1 / classes)][cells.tile]
    errors = np.array(
        [np.mean(with_tiles(logits, tiles, w, 1).argmax(1) != cells.truth) for w in _TILE_WEIGHTS]
    )
    if errors[0] - errors.min() < _WORTH_TILES and errors[0] < _SPECKLED:
        return 0
    slack = 0.005 if errors[0] < _SPECKLED else _WORTH_TILES
    return _TILE_WEIGHTS[int(np.flatnonzero(errors <= errors.min() + slack)[-1])]


def held_out_overlap(cells: MarkedCells, held_out: np.ndarray) -> np.ndarray:
    """Each class's Dice overlap between the marks and a fine map that has not seen them.

    Returns
    -------
    dice : ndarray, shape (class,)
        From 0 to 1, over the marked cells alone.
    """
    folds, classes = cells.folds(5), held_out.shape[1]
    tiles = np.r_[held_out, np.full((1, classes), 1 / classes)][cells.tile]
    given = np.zeros_like(cells.truth)
    for fold in range(folds.max() + 1):
        held = folds == fold
        fitted = fit_pixel_classifier(cells.of(~held), held_out)
        first = fitted.first.transpose(0, 2, 1).reshape(-1, _HIDDEN)
        hidden = np.maximum(cells.features[held] @ first + fitted.first_bias, 0)
        logits = hidden @ fitted.second + fitted.second_bias
        given[held] = with_tiles(logits, tiles[held], float(fitted.tile_weight), 1).argmax(axis=1)
    both, marked, mapped = (
        np.bincount(labels, minlength=classes)
        for labels in (given[given == cells.truth], cells.truth, given)
    )
    return 2 * both / (marked + mapped)
