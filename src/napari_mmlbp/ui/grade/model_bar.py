"""Train, load, save and restore a model, and say how good it is."""

from datetime import datetime
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from qtpy.QtWidgets import QMenu

from napari_mmlbp.core.errors import InputError
from napari_mmlbp.project.versions import Version
from napari_mmlbp.review.wording import model_state
from napari_mmlbp.ui import dialogs
from napari_mmlbp.ui.part import PanelWidget
from napari_mmlbp.ui.widgets import Text, check_box, row

if TYPE_CHECKING:
    from napari.components import ViewerModel

_MODEL_FILES = "Models (*.mmlbp)"
_STARTER_LIMITS = (
    "Starter model: a tile must show several crypts, like one 400x field; reduce finer scans "
    "first. Read its BH as benign or normal."
)
_VERSIONS_PER_MENU = 15
_WARNING_STYLE = "border-left: 3px solid #E69F00; padding-left: 2px;"


class ModelBar(PanelWidget):
    def __init__(self, napari_viewer: "ViewerModel") -> None:
        super().__init__(napari_viewer)
        review, self._loop = self.review, self.session.loop
        self._trainer = trainer = self._loop.trainer
        self.train = self.button("Train", trainer.train, "Learn from the labels on all images.")
        self.live = check_box("Live", "Retrain after every label (L)")
        self.live.clicked.connect(self.guarded(lambda: trainer.set_live(self.live.isChecked())))
        self.menu = self.menu_button("Model", self._fill_menu, "Load, save or restore a model.")
        self.state = Text(lines=2)
        self.add(row(self.train, self.live, self.menu, stretch=0), self.state)
        self.follow(
            self._refresh,
            trainer.changed,
            self._loop.grader.changed,
            review.jobs.changed,
            review.labels_changed,
            review.settings_changed,
            review.cubes_changed,
        )

    def _refresh(self) -> None:
        self.live.setChecked(self.review.project.settings.live)
        text, warns = model_state(self._loop)
        self.state.setText(text)
        if bool(self.state.styleSheet()) != warns:
            self.state.setStyleSheet(_WARNING_STYLE if warns else "")

    def _fill_menu(self, menu: QMenu) -> None:
        review, trainer = self.review, self._trainer
        self.menu_item(menu, "Load a model…", self._load)
        self.menu_item(menu, "Use the starter model (colorectal H&E)", self.use_starter)
        self.menu_item(menu, "Save this model…", self._save).setEnabled(review.model is not None)
        menu.addSeparator()
        self.menu_item(menu, "Train on a folder of labelled tiles…", self._train_on_folder)
        if folder := review.project.settings.tile_folder:
            stop = partial(trainer.train_with_folder, None)
            self.menu_item(menu, f"Stop training on {Path(folder).name}", stop)
        if review.model and review.cube and not self._loop.grader.is_complete:
            self.menu_item(menu, "Grade the rest of this image", self._loop.grader.start)
        if versions := list(review.project.versions)[::-1]:
            self._list_versions(menu, "Go back to a version", versions)

    def _list_versions(self, parent: QMenu, title: str, versions: list[Version]) -> None:
        menu = QMenu(title, parent)
        parent.addMenu(menu)
        for version in versions[:_VERSIONS_PER_MENU]:
            when = datetime.fromisoformat(version.time).strftime("%d %b %H:%M")
            text = f"{version.number}.  {when}  {version.summary}"
            item = self.menu_item(menu, text, partial(self._trainer.restore, version))
            item.setCheckable(True)
            item.setChecked(version == self.review.project.version)
        if older := versions[_VERSIONS_PER_MENU:]:
            self._list_versions(menu, "Older", older)

    def use_starter(self) -> None:
        if self.review.cube and not self.review.cube.rgb:
            raise InputError("The starter model grades ordinary colour pictures, and not this one.")
        self._trainer.load("colorectal-he")
        self.review.say(_STARTER_LIMITS)

    def _load(self) -> None:
        if path := dialogs.open_file(self, "Load a model", _MODEL_FILES):
            self._trainer.load(path)

    def _save(self) -> None:
        model = self.review.need_model()
        if path := dialogs.save_file(self, "Save the model", "model.mmlbp", _MODEL_FILES):
            self.review.jobs.start(
                f"Saving {path.name}",
                lambda _: model.save(path),
                lambda _: self.review.say(f"The model is saved as {path}."),
            )

    def _train_on_folder(self) -> None:
        if folder := dialogs.open_folder(self, "A folder with a manifest, or one folder per class"):
            self._trainer.train_with_folder(folder)
