"""Where the review's model comes from: training, live retraining, a file, or an earlier version."""

from collections import Counter
from dataclasses import replace
from functools import lru_cache
from itertools import compress
from pathlib import Path
from typing import TYPE_CHECKING

from psygnal import Signal

from napari_mmlbp.core.classes import describe
from napari_mmlbp.core.errors import InputError
from napari_mmlbp.core.jobs import Progress, no_progress
from napari_mmlbp.features.cache import FeatureCache
from napari_mmlbp.features.tile_checks import shows_tissue, without_glass
from napari_mmlbp.features.tileset import TileSet
from napari_mmlbp.project.caveats import unread_images
from napari_mmlbp.project.project import LabelledTile, Project
from napari_mmlbp.project.versions import TrainingFingerprint, TrainingSet, Version
from napari_mmlbp.review.state import Review

if TYPE_CHECKING:
    from napari_mmlbp.model.model import Model

TRAINING = "Training"
_LOADING = "Loading the model"

Outcome = tuple["Model", Version]


class Trainer:
    """With Live on, trains whenever what a model rests on has changed."""

    changed = Signal()

    def __init__(self, review: Review) -> None:
        self._review = review
        self.obstacle = ""
        """Why the last training gave no model."""
        self.left_out: list[str] = []
        """Why cubes were left out of the last training."""
        self._tried: TrainingFingerprint | None = None
        self._read_folder = lru_cache(maxsize=1)(_read_folder)
        review.project_changed.connect(self._resume)
        for signal in (review.labels_changed, review.settings_changed, review.cubes_changed):
            signal.connect(self._keep_up)
        self._resume()

    @property
    def is_loaded(self) -> bool:
        """The model came from a file. Live leaves it alone: a few labels cannot replace it."""
        version = self._review.project.version
        return version is not None and version.fingerprint is None

    def train(self) -> None:
        self._read_folder.cache_clear()
        self._start(self._review.project.settings.tile_folder, asked=True)

    def train_with_folder(self, folder: Path | None) -> None:
        """Learn from a tile folder or manifest as well as from the project's labels, or stop to."""
        if folder is None:
            self._review.project.configure(tile_folder=None)
        else:
            self._read_folder.cache_clear()
            self._start(str(folder), asked=True)

    def set_live(self, live: bool) -> None:
        if live and self._review.project.stale_parts():
            self._tried = None
        self._review.project.configure(live=live)

    def load(self, name_or_path: str | Path) -> None:
        """Use a model from a file, unless it cannot grade the current cube."""
        project, cube = self._review.project, self._review.cube

        def work(_: Progress) -> Outcome:
            from napari_mmlbp.samples.starter import find_model

            model = find_model(name_or_path)
            if cube:
                model.check(cube)
            return model, project.versions.add(model, None, TrainingSet())

        def done(outcome: Outcome) -> None:
            self._use(outcome)
            _adopt(project, outcome[0].classes, outcome[0].tile_size)

        self._review.jobs.start(TRAINING, work, done, task=_LOADING)

    def restore(self, version: Version) -> None:
        review, project = self._review, self._review.project
        versions = project.versions

        def work(progress: Progress) -> Outcome:
            if not version.live or versions.path(version.id).exists():
                return versions.load(version), version
            from napari_mmlbp.model.training import train

            training_set = versions.training_set(version)
            outside = (
                self._read_folder(training_set.tile_folder, training_set.tile_size).tiles
                if training_set.tile_folder
                else ()
            )
            tiles = training_set.tile_set(project.cubes, project.folder, outside)
            model = train(tiles, cache=review.cache, progress=progress)
            if model.id != version.id:
                return model, versions.add(model, version.fingerprint, training_set)
            versions.write(model)
            return model, version

        def done(outcome: Outcome) -> None:
            self._use(outcome)
            if outcome[1] != version:
                review.say(
                    f"Version {version.number} was trained again, and differs from the original."
                )

        review.jobs.start(TRAINING, work, done, task=_LOADING)

    def _resume(self) -> None:
        project = self._review.project
        self._tried, self.obstacle, self.left_out = project.fingerprint(), "", []
        if project.version and self._review.model is None:
            self.restore(project.version)

    def _keep_up(self) -> None:
        project = self._review.project
        if not project.settings.live or self.is_loaded or project.fingerprint() == self._tried:
            return
        if self._review.jobs.is_running(TRAINING):
            return  # a run under way ends first, or steady clicking would never see a result
        if project.tile_counts() or project.version:
            self._start(project.settings.tile_folder, asked=False)

    def _start(self, folder: str | None, *, asked: bool) -> None:
        review, project = self._review, self._review.project
        self._tried = project.fingerprint()

        def work(progress: Progress) -> Outcome:
            from napari_mmlbp.model.training import train

            outside = self._read_folder(folder, project.settings.tile_size) if folder else None
            if outside and folder != project.settings.tile_folder:
                first = outside.tiles[0].box
                _adopt(project, outside.classes, max(first.height, first.width))
            fingerprint = project.fingerprint(tile_folder=folder)
            own, self.left_out = readable_tiles(project, review.cache, progress)
            outside = outside and without_glass(outside, review.cache, progress)
            try:
                tiles, own = _training_set(project, own, outside)
            except InputError:
                if own and not asked:
                    _measure_ahead(project.tiles(own), review.cache, progress)
                raise
            self.obstacle = ""
            model = train(tiles, cache=review.cache, progress=progress)
            progress("Saving the model", 1, 1)
            training_set = TrainingSet.of(
                own, tiles.settings, project.folder, folder, project.tile_size
            )
            project.versions.thin_out(project.version)
            return model, project.versions.add(model, fingerprint, training_set, live=not asked)

        def done(outcome: Outcome) -> None:
            self._tried = outcome[1].fingerprint
            self._use(outcome, tile_folder=folder)

        def failed(message: str) -> None:
            self.obstacle = message
            if asked:
                review.complain(message)
            self.changed.emit()
            self._keep_up()

        review.jobs.start(TRAINING, work, done, failed=failed)

    def _use(self, outcome: Outcome, **settings: object) -> None:
        model, version = outcome
        self.obstacle = ""
        self._review.project.configure(model=version.number, **settings)
        self._review.set_model(model)
        self.changed.emit()
        self._keep_up()


def readable_tiles(
    project: Project, cache: FeatureCache | None = None, progress: Progress = no_progress
) -> tuple[list[LabelledTile], list[str]]:
    """The labelled tiles that show tissue, and what is wrong with the cubes that cannot be read."""
    problems = unread_images(project)
    tiles = [tile for tile in project.labelled_tiles() if tile.entry.id not in problems]
    usable = shows_tissue(project.tiles(tiles).tiles, cache, progress)
    return list(compress(tiles, usable)), list(problems.values())


def training_tiles(project: Project) -> TileSet:
    """The project's tiles that the panel trains on."""
    return _training_set(project, readable_tiles(project)[0], None)[0]


def _training_set(
    project: Project, own: list[LabelledTile], outside: TileSet | None
) -> tuple[TileSet, list[LabelledTile]]:
    """The tiles of every class that has enough of them, and which of `own` are among those."""
    from napari_mmlbp.model.training import MIN_TILES

    more = outside.tiles if outside else ()
    counts = Counter(tile.annotation.label for tile in own) + Counter(tile.label for tile in more)
    enough = {name for name, count in counts.items() if count >= MIN_TILES}
    if len(enough) < 2:
        raise InputError(
            f"To train, label at least {MIN_TILES} tiles of tissue in each of two classes."
        )
    own = [tile for tile in own if tile.annotation.label in enough]
    tiles = project.tiles(own)
    if outside is None:
        return tiles, own
    order = dict.fromkeys((*project.labels.names, *sorted(enough)))
    settings = replace(
        tiles.settings,
        bands=tiles.settings.bands or outside.settings.bands,
        classes=tuple(name for name in order if name in enough),
    )
    return TileSet(tiles.tiles + tuple(t for t in more if t.label in enough), settings), own


def _measure_ahead(tiles: TileSet, cache: FeatureCache, progress: Progress) -> None:
    """Compile the kernels and measure the first labels while the user is giving the rest."""
    from napari_mmlbp.features.extraction import Extractor, extract_tiles
    from napari_mmlbp.features.input_spec import infer_input_spec
    from napari_mmlbp.learn.recipes import find_recipe

    extractor = Extractor(find_recipe(tiles.settings.recipe), infer_input_spec(tiles, cache))
    extract_tiles(extractor, tiles, cache, progress)


def _read_folder(folder: str, tile_size: int | None) -> TileSet:
    from napari_mmlbp.features.tile_files import read_tiles

    return read_tiles(Path(folder), tile_size)


def _adopt(project: Project, classes: tuple[str, ...], tile_size: int) -> None:
    """Take on a model's classes; a project with no labels yet takes its tile size too."""
    if project.labels.used_names():
        project.labels.add_classes(n for n in classes if not project.labels.class_for(n))
    else:
        project.configure(tile_size=tile_size)
        if set(classes) != set(project.labels.names):
            project.labels.set_classes(describe(classes))
