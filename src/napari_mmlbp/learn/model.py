"""A trained model, and grading with it."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from os import PathLike

import numpy as np

from napari_mmlbp.cube import Cube
from napari_mmlbp.errors import InputError
from napari_mmlbp.jobs import Progress, no_progress, parallel_map, single_threaded_algebra
from napari_mmlbp.learn import extraction
from napari_mmlbp.learn.blocks import grid_tasks
from napari_mmlbp.learn.cache import FeatureCache
from napari_mmlbp.learn.extractor import Extractor
from napari_mmlbp.learn.fitting.member import squared_distances
from napari_mmlbp.learn.fitting.stack import Stack
from napari_mmlbp.learn.grades import Grades, Status, Verdicts
from napari_mmlbp.learn.tileset import TileSet
from napari_mmlbp.learn.trust import Trust
from napari_mmlbp.tiles import Box, Grid


@dataclass(frozen=True)
class Validation:
    """Accuracy in cross-validation over `groups`; `caption` says what was held out."""

    accuracy: float
    groups: int
    caption: str


@dataclass(frozen=True, eq=False)
class HeldOut:
    """Each training tile's class, and its probabilities from members that had not seen it."""

    truth: np.ndarray
    probabilities: np.ndarray


@dataclass(frozen=True, eq=False)
class Model:
    """Grades tiles of cubes like those it learned from. It holds no pixels, paths or case names."""

    extractor: Extractor
    stack: Stack
    trust: Trust
    tile_counts: dict[str, int]
    case_count: int
    validation: Validation
    held_out: HeldOut
    notes: tuple[str, ...] = ()
    """What training left out or assumed. They may name files, so they are never saved."""

    @property
    def classes(self) -> tuple[str, ...]:
        return tuple(self.tile_counts)

    @property
    def members(self) -> tuple[str, ...]:
        return self.extractor.members

    @property
    def recipe(self) -> str:
        return self.extractor.recipe.name

    @property
    def tile_size(self) -> int:
        return self.extractor.intake.tile_size

    @property
    def pixel_size(self) -> float | None:
        return self.extractor.intake.pixel_size

    @property
    def wavelengths(self) -> np.ndarray | None:
        return self.extractor.intake.wavelengths

    @property
    def band_labels(self) -> list[str]:
        return [band.label for band in self.extractor.intake.bands]

    @property
    def calibrated(self) -> bool:
        return self.extractor.intake.calibrated

    @cached_property
    def id(self) -> str:
        """A short hash of all that decides a grade."""
        digest = hashlib.blake2b(repr((self.extractor.key, self.classes)).encode(), digest_size=6)
        parts = [self.stack.blend, self.trust]
        parts += [part for member in self.stack.members for part in (member, member.space)]
        for part in parts:
            for value in vars(part).values():
                if isinstance(value, np.ndarray):
                    digest.update(value.tobytes())
        return digest.hexdigest()

    def save(self, path: str | PathLike[str]) -> None:
        """Write a `.mmlbp` file; one that is there is replaced only once the new one is whole."""
        from napari_mmlbp.learn.model_file import save_model

        save_model(self, path)

    def check(self, cube: Cube) -> None:
        """Raise `InputError`, naming the difference, unless the model can grade `cube`."""
        self.extractor.intake.match(cube)
        side = self.extractor.intake.window_size(cube)
        if 2 * min(cube.height, cube.width) < side:
            raise InputError(
                f"{cube.name}: is {cube.height} × {cube.width} pixels, far too small for the "
                f"model's tiles of {side} × {side}."
            )

    def grid(self, cube: Cube, overlap: int = 1) -> Grid:
        """The cells of `cube`; with `overlap` n they are 1/n of a tile wide."""
        check_overlap(overlap)
        return Grid(cube.height, cube.width, self.extractor.intake.window_size(cube), overlap)

    def judge(self, rows: np.ndarray, *, every: bool = False) -> Verdicts:
        """The verdicts on extracted rows. With `every`, background gets probabilities too."""
        shape = len(rows), len(self.classes)
        verdicts = Verdicts(
            self.classes,
            np.zeros(shape),
            np.full(len(rows), Status.BACKGROUND, np.uint8),
            np.zeros((len(rows), len(self.stack.members), shape[1]), np.float32),
            np.zeros(len(rows), np.float32),
        )
        background = self.trust.is_background(rows)
        tissue = ~background | every
        with single_threaded_algebra():
            opinion = self.stack(rows[tissue])
        verdicts.probabilities[tissue] = opinion.probabilities.round(9)
        verdicts.votes[tissue] = opinion.votes
        verdicts.status[tissue] = self.trust.status(rows[tissue], opinion)
        verdicts.status[background] = Status.BACKGROUND
        verdicts.teaching[tissue] = opinion.teaching
        return verdicts

    def measure(
        self, cube: Cube, windows: Sequence[Box], cache: FeatureCache | None = None
    ) -> np.ndarray:
        """The rows for `judge`, on the calling thread, of a cube that has passed `check`."""
        least = float(self.trust.least_contrast)
        images = [cube] * len(windows)
        return extraction.extract(self.extractor, images, windows, cache, least, mapper=map)

    def grade(
        self, cube: Cube, windows: Sequence[Box], cache: FeatureCache | None = None
    ) -> Verdicts:
        """The verdicts on some windows of `cube`, as `grid(cube).window` gives them."""
        self.check(cube)
        least = float(self.trust.least_contrast)
        images = [cube] * len(windows)
        return self.judge(extraction.extract(self.extractor, images, windows, cache, least))

    def pending(self, grid: Grid) -> Grades:
        return Grades.pending(grid, self.classes, len(self.members))

    def predict(
        self,
        cube: Cube,
        *,
        overlap: int = 1,
        cache: FeatureCache | None = None,
        progress: Progress = no_progress,
    ) -> Grades:
        """Grade the whole of `cube`, block by block, on every core."""
        self.check(cube)
        grid = self.grid(cube, overlap)

        def work(cells: list[int]) -> tuple[list[int], Verdicts]:
            return cells, self.judge(self.measure(cube, list(map(grid.window, cells)), cache))

        grades, done = self.pending(grid), 0
        progress("Grading", done, len(grid))
        for cells, verdicts in parallel_map(work, grid_tasks(cube, grid)):
            grades.fill(cells, verdicts)
            progress("Grading", done := done + len(cells), len(grid))
        return grades

    def most_alike(
        self, cube: Cube, window: Box, tiles: TileSet, count: int, cache: FeatureCache | None = None
    ) -> list[int]:
        """The `count` of `tiles` that look most like a window to this model, most alike first."""
        row = extraction.extract(self.extractor, [cube], [window], cache)
        rows = extraction.extract_tiles(self.extractor, tiles, cache)
        unlikeness = np.zeros(len(rows))
        for member, weight in zip(self.stack.members, self.stack.blend.influence, strict=True):
            distances = squared_distances(member.space(row), member.space(rows))
            unlikeness += weight * member.gamma * distances[0]
        return np.argsort(unlikeness, kind="stable")[:count].tolist()


def check_overlap(overlap: int) -> None:
    if not 1 <= overlap <= 8:
        raise InputError(f"The overlap must be from 1 to 8, not {overlap}.")
