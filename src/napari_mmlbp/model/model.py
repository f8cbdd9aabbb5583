"""A trained model, and grading with it."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from os import PathLike

import numpy as np

from napari_mmlbp.core.cube import Cube
from napari_mmlbp.core.errors import InputError
from napari_mmlbp.core.grid import Box, Grid
from napari_mmlbp.core.jobs import Progress, no_progress, parallel_map, single_threaded_algebra
from napari_mmlbp.core.predictions import Doubt, Grades, Predictions, Status
from napari_mmlbp.core.tissue_mask import Coverage, TissueMask
from napari_mmlbp.features import extraction
from napari_mmlbp.features.cache import FeatureCache
from napari_mmlbp.features.extraction import Extractor
from napari_mmlbp.features.reading_order import grid_tasks
from napari_mmlbp.features.tileset import TileSet
from napari_mmlbp.features.tissue_detection import find_tissue
from napari_mmlbp.model.base_learners import squared_distances
from napari_mmlbp.model.rejection import RejectionThresholds
from napari_mmlbp.model.stack import Stack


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
    trust: RejectionThresholds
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
        from napari_mmlbp.model.model_file import save_model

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

    def predict_features(self, rows: np.ndarray, coverage: np.ndarray | None = None) -> Predictions:
        """The verdicts on extracted rows, given each one's `Coverage`; by default that is full."""
        coverage = np.full(len(rows), Coverage.FULL) if coverage is None else coverage
        tissue = coverage != Coverage.NONE
        with single_threaded_algebra():
            output = self.stack(rows := rows[tissue])
        spectral = np.array([name.startswith("Spectrum") for name in self.members])
        status, doubt = self.trust.status(rows, output, coverage[tissue], spectral)
        margin_uncertainty = output.margin_uncertainty * (
            doubt != Doubt.GLASS
        )  # such a tile is never learned from
        probabilities = output.probabilities.round(9)
        predictions = Predictions.blank(
            len(tissue), self.classes, len(self.members), Status.BACKGROUND
        )
        predictions.fill(
            tissue,
            Predictions(
                self.classes, probabilities, status, output.votes, margin_uncertainty, doubt
            ),
        )
        return predictions

    def measure(
        self,
        cube: Cube,
        windows: Sequence[Box],
        coverage: np.ndarray,
        cache: FeatureCache | None = None,
        mapper: extraction.Mapper | None = map,
    ) -> np.ndarray:
        """The rows for `predict_features`, of a cube that has passed `check`. Background is not read."""
        rows = np.zeros((len(windows), len(self.extractor.names)), np.float32)
        tissue = [window for window, held in zip(windows, coverage, strict=True) if held]
        rows[coverage != Coverage.NONE] = extraction.extract(
            self.extractor, [cube] * len(tissue), tissue, cache, mapper=mapper
        )
        return rows

    def grade(
        self, cube: Cube, grid: Grid, cells: np.ndarray, cache: FeatureCache | None = None
    ) -> Predictions:
        """The verdicts on some cells of `grid(cube)`, on every core."""
        self.check(cube)
        coverage = find_tissue(cube, cache).coverage_of(grid)[cells]
        rows = self.measure(cube, list(map(grid.window, cells)), coverage, cache, None)
        return self.predict_features(rows, coverage)

    def pending(self, grid: Grid, tissue: TissueMask | None = None) -> Grades:
        return Grades.pending(grid, self.classes, len(self.members), tissue)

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
        grid, tissue = self.grid(cube, overlap), find_tissue(cube, cache, progress)
        coverage = tissue.coverage_of(grid)

        def work(cells: list[int]) -> tuple[list[int], Predictions]:
            rows = self.measure(cube, list(map(grid.window, cells)), coverage[cells], cache)
            return cells, self.predict_features(rows, coverage[cells])

        grades, done = self.pending(grid, tissue), 0
        progress("Grading", done, len(grid))
        for cells, predictions in parallel_map(work, grid_tasks(cube, grid)):
            grades.fill(cells, predictions)
            progress("Grading", done := done + len(cells), len(grid))
        return replace(grades, notes=(*cube.assumptions, *grades.unfamiliarity()))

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
