"""The Grade section: the tools, the model, the look of the overlay and the inspected tile."""

from collections.abc import Callable
from datetime import datetime
from functools import partial
from pathlib import Path

from qtpy.QtCore import QSize, Qt, QTimer
from qtpy.QtGui import QIcon
from qtpy.QtWidgets import QFormLayout, QLabel, QMenu, QPushButton, QToolButton, QWidget
from superqt.utils import signals_blocked

from napari_mmlbp.core.classes import IGNORE
from napari_mmlbp.core.grade_map import GradeMap
from napari_mmlbp.core.look import RAMP
from napari_mmlbp.project.versions import Version
from napari_mmlbp.review.controller import ReviewController
from napari_mmlbp.review.drawing import BRUSH_SIZES
from napari_mmlbp.review.exploring import Alike, alike_tiles
from napari_mmlbp.review.readout import next_step, point_state
from napari_mmlbp.review.state import Tool
from napari_mmlbp.review.wording import model_state, percent, region_state
from napari_mmlbp.ui import dialogs
from napari_mmlbp.ui.class_list import ClassList
from napari_mmlbp.ui.controls import CLASS_KEYS, TOOL_KEYS
from napari_mmlbp.ui.mark_list import MarkList
from napari_mmlbp.ui.section import JOBS, PanelWidget, Section, ViewerParts
from napari_mmlbp.ui.widgets import (
    Bar,
    Bars,
    ComboBox,
    Text,
    caption,
    check_box,
    row,
    rule,
    slider,
    spin_box,
    swatch,
    thumbnail,
    tooltip,
)

_TIPS = {
    Tool.INSPECT: "Click tissue to see its grade",
    Tool.REGION: "Draw around a region to see its grade and area; this labels nothing",
    Tool.BRUSH: "Label by painting",
    Tool.WAND: "Label the similar tissue around a click or a stroke",
    Tool.POLYGON: "Label by clicking the corners of a region",
    Tool.OUTLINE: "Label by drawing around a region",
    Tool.TILE: "Label a whole tile with a click",
    Tool.ERASE: "Rub out labels",
}
_MODEL_FILES = "Models (*.mmlbp)"
_STARTERS = {
    "colorectal-he": (
        "colorectal H&E",
        "Starter model: a tile must show several crypts. Read its BH as benign or normal.",
    ),
    "prostate-he": (
        "prostate H&E",
        "Starter model: at other laboratories it missed half the cancers. Teach it before use.",
    ),
}
"""Each starter model's tissue, and what its user must know."""
_VERSIONS_PER_MENU = 15
_WARNING_STYLE = "border-left: 3px solid #E69F00; padding-left: 2px;"
_DETAIL = {
    None: "Fine map, which follows the tissue",
    1: "Tiles",
    2: "Overlapping tiles: 4 times as many",
    4: "Overlapping tiles: 16 times as many",
}
_STOPS = ", ".join(f"stop: {i / (len(RAMP) - 1)} {colour}" for i, colour in enumerate(RAMP))
_COUNT, _SIDE = 4, 64


class GradeSection(Section):
    """The parts of the section, top to bottom in the order of the work."""

    inspects = True

    def __init__(self, controller: ReviewController, view: ViewerParts) -> None:
        super().__init__(controller, view)
        self.hint = Text(lines=2)
        self.hint.setStyleSheet("font-weight: bold;")
        self.classes = ClassList(controller)
        self.tools = ToolBar(controller, self.classes.fill_menu)
        # Choosing the tool in hand again changes no state, but must take the canvas from napari's.
        for chosen in (
            self.classes.table.itemClicked,
            *(b.clicked for b in self.tools.tools.values()),
        ):
            chosen.connect(lambda *_: view.controls.activate_tool())
        self.model = ModelBar(controller)
        self.look = LookBar(controller)
        self.card = TileCard(controller)
        self.reasons = Reasons(controller)
        self.advanced: QWidget | None = None
        self.why = self.button("Why this grade?", lambda: self._fold(self.why, self.reasons))
        self.more = self.button("Advanced", self._fold_advanced, "The method and the tile size.")
        self.marks = MarkList(controller)
        self.show_marks = self.button(
            "Marks", lambda: self._fold(self.show_marks, self.marks), "Find, change or delete one."
        )
        for button in (self.why, self.show_marks, self.more):
            button.setCheckable(True)
        self.add(self.hint, self.classes, self.tools, rule(), self.model, self.look, rule())
        self.add(self.card, row(self.why, self.show_marks, self.more, stretch=0))
        self.add(self.reasons, self.marks)
        self.marks.hide()
        self.reasons.hide()
        topics = "tool", "chosen_class", "labels", "point", "offer", "grade_map", "model"
        self.follow(lambda: self.hint.setText(next_step(self.state)), *topics)

    def _fold_advanced(self) -> None:
        if self.advanced is None:
            self.advanced = Advanced(self.controller)
            self.add(self.advanced)
        self._fold(self.more, self.advanced)

    def _fold(self, button: QPushButton, part: QWidget) -> None:
        part.setVisible(button.isChecked())
        bar = self.scroller.verticalScrollBar()
        if bar and button.isChecked():
            QTimer.singleShot(150, self.while_alive(lambda: bar.setValue(bar.maximum())))


class ToolBar(PanelWidget):
    """The tools, undo, and the menu of classes."""

    def __init__(self, controller: ReviewController, class_menu: Callable[[QMenu], None]) -> None:
        super().__init__(controller)
        self.tools = {
            tool: self.button(
                tool.value, partial(controller.set_tool, tool), f"{tip} ({TOOL_KEYS[tool]})"
            )
            for tool, tip in _TIPS.items()
        }
        for button in self.tools.values():
            button.setCheckable(True)
            button.setAutoExclusive(True)
        self.classes = self.menu_button("Classes", class_menu, "Add, rename, rank or merge.")
        self.undo = self.button("Undo", controller.undo)
        self.redo = self.button("Redo", controller.redo)
        self.brush = slider(*BRUSH_SIZES, "The width of the brush, wand and eraser ([ and ])")
        self.brush.valueChanged.connect(lambda size: controller.set_brush(size))
        inspect, measure, *drawing = self.tools.values()
        self.add(
            row(*drawing, " Size", self.brush, stretch=len(drawing) + 1),
            row(inspect, measure, self.classes, self.undo, self.redo),
        )
        self.follow(self._show_tool, "tool", "brush_size")
        self.follow(self._show_history, "labels")

    def _show_tool(self) -> None:
        for tool, button in self.tools.items():
            button.setChecked(tool == self.state.tool)
        with signals_blocked(self.brush):
            self.brush.setValue(self.state.brush_size)

    def _show_history(self) -> None:
        labels = self.state.project.labels
        for button, step, key in (
            (self.undo, labels.undoable, "Ctrl+Z"),
            (self.redo, labels.redoable, "Ctrl+Shift+Z"),
        ):
            button.setEnabled(step is not None)
            button.setToolTip(tooltip(f"{button.text()} the {step.what} ({key})" if step else ""))


class ModelBar(PanelWidget):
    """Trains, loads, saves and restores a model, and says how good it is."""

    def __init__(self, controller: ReviewController) -> None:
        super().__init__(controller)
        self.train = self.button("Train", controller.train, "Learn from the labels on all images.")
        self.live = check_box("Live", "Retrain after every label (L)")
        self.live.clicked.connect(self.guarded(lambda: controller.set_live(self.live.isChecked())))
        self.menu = self.menu_button("Model", self._fill_menu, "Load, save or restore a model.")
        self.summary = Text(lines=2)
        self.add(row(self.train, self.live, self.menu, stretch=0), self.summary)
        topics = "project", "model", "grades", "regraded", "training_problem", "grading_problem"
        self.follow(self._refresh, JOBS, *topics)

    def _refresh(self) -> None:
        self.live.setChecked(self.state.project.settings.live)
        text, warns = model_state(self.state, self.controller.jobs)
        self.summary.setText(text)
        if bool(self.summary.styleSheet()) != warns:
            self.summary.setStyleSheet(_WARNING_STYLE if warns else "")

    def _fill_menu(self, menu: QMenu) -> None:
        controller = self.controller
        self.menu_item(menu, "Load a model…", self._load)
        for name, (tissue, _) in _STARTERS.items():
            self.menu_item(
                menu, f"Use the starter model ({tissue})", partial(self.use_starter, name)
            )
        self.menu_item(menu, "Save this model…", self._save).setEnabled(
            controller.state.model is not None
        )
        menu.addSeparator()
        self.menu_item(menu, "Train on a folder of labelled tiles…", self._train_on_folder)
        if folder := controller.state.project.settings.tile_folder:
            stop = partial(controller.train_with_folder, None)
            self.menu_item(menu, f"Stop training on {Path(folder).name}", stop)
        if controller.state.model and controller.state.cube and not self.state.is_graded:
            self.menu_item(menu, "Grade the rest of this image", controller.grade)
        if versions := list(controller.state.project.versions)[::-1]:
            self._list_versions(menu, "Go back to a version", versions)

    def _list_versions(self, parent: QMenu, title: str, versions: list[Version]) -> None:
        menu = QMenu(title, parent)
        parent.addMenu(menu)
        for version in versions[:_VERSIONS_PER_MENU]:
            when = datetime.fromisoformat(version.time).strftime("%d %b %H:%M")
            text = f"{version.number}.  {when}  {version.summary}"
            item = self.menu_item(menu, text, partial(self.controller.restore, version))
            item.setCheckable(True)
            item.setChecked(version == self.state.project.version)
        if older := versions[_VERSIONS_PER_MENU:]:
            self._list_versions(menu, "Older", older)

    def use_starter(self, name: str = "colorectal-he") -> None:
        """Load a starter model, and say its limits."""
        self.controller.load_model(name)
        self.controller.say(_STARTERS[name][1])

    def _load(self) -> None:
        if path := dialogs.open_file(self, "Load a model", _MODEL_FILES):
            self.controller.load_model(path)

    def _save(self) -> None:
        model = self.state.need_model()
        if path := dialogs.save_file(self, "Save the model", "model.mmlbp", _MODEL_FILES):
            self.controller.jobs.start(
                f"Saving {path.name}",
                lambda _: model.save(path),
                lambda _: self.controller.say(f"The model is saved as {path}."),
            )

    def _train_on_folder(self) -> None:
        if folder := dialogs.open_folder(self, "A folder with a manifest, or one folder per class"):
            self.controller.train_with_folder(folder)


class LookBar(PanelWidget):
    """What the overlay shows, and how strongly."""

    def __init__(self, controller: ReviewController) -> None:
        super().__init__(controller)
        self.visible = check_box("Overlay", "Show or hide it (H)")
        self.visible.clicked.connect(lambda shown: controller.set_look(visible=shown))
        self.mode = ComboBox("What the colours mean (O: outlines alone, U: confidence)")
        self.mode.activated.connect(self.guarded(self._choose))
        self.opacity = slider(0, 100, "How strongly the overlay covers the image")
        self.opacity.valueChanged.connect(lambda value: controller.set_look(opacity=value / 100))
        self.threshold = slider(0, 100, "Leave tissue clear where the model is less sure than this")
        self.threshold.valueChanged.connect(
            lambda value: controller.set_look(threshold=value / 100)
        )
        self.least = QLabel()
        self.least.setMinimumWidth(self.least.fontMetrics().horizontalAdvance("Hide below 100 % "))
        self.detail = self.menu_button("Detail", self._fill_detail, "The fine map, or tiles.")
        self.scale = [QLabel("0"), QLabel(), QLabel("100")]
        self.scale[1].setFixedSize(40, 10)
        self.scale[1].setStyleSheet(f"background: qlineargradient(x1: 0, x2: 1, {_STOPS});")
        self.add(
            row(self.visible, self.mode, *self.scale, self.detail, stretch=1),
            row("Opacity", self.opacity, self.least, self.threshold),
        )
        self.follow(self._refresh, "look", "model", "labels")

    def _refresh(self) -> None:
        look, model = self.state.look, self.state.model
        known = dict.fromkeys(self.state.project.class_names(model.classes if model else ()))
        self._modes: list[tuple[str, str | None]] = [("grade", None), ("outlines", None)]
        self._modes += [("confidence", None)]
        self._modes += [("probability", name) for name in known]
        self._modes += [("tissue", None)]
        texts = [f"Probability of {name}" if name else mode.title() for mode, name in self._modes]
        chosen = look.mode, look.of_class if look.mode == "probability" else None
        if chosen not in self._modes:
            self.controller.set_look(mode="grade")
            return
        self.mode.offer([(text, i) for i, text in enumerate(texts)], self._modes.index(chosen))
        self.visible.setChecked(look.visible)
        self.least.setText(f" Hide below {look.threshold * 100:.0f} %")
        for label in self.scale:
            label.setVisible(look.mode in ("confidence", "probability"))
        for bar, value in ((self.opacity, look.opacity), (self.threshold, look.threshold)):
            with signals_blocked(bar):
                bar.setValue(round(value * 100))

    def _choose(self) -> None:
        mode, name = self._modes[self.mode.currentIndex()]
        self.controller.set_look(mode=mode, of_class=name, visible=True)

    def _fill_detail(self, menu: QMenu) -> None:
        shown = self.state.overlap if self.state.look.tiles else None
        for overlap, text in _DETAIL.items():
            item = self.menu_item(menu, text, partial(self._set_detail, overlap))
            item.setCheckable(True)
            item.setChecked(overlap == shown)

    def _set_detail(self, overlap: int | None) -> None:
        with self.controller.edit():
            self.controller.set_look(tiles=overlap is not None, visible=True)
            self.controller.set_overlap(overlap or 1)


class TileCard(PanelWidget):
    """The inspected tile or region: its grade, and the buttons that accept or correct it."""

    def __init__(self, controller: ReviewController) -> None:
        super().__init__(controller)
        self.accept = self.button("Accept", controller.accept, "Make this grade your label (A)")
        self.correct = self.menu_button("Label as", self._fill_menu, "Or press the class's key.")
        self.next = self.button(
            "Next doubtful tile", controller.next_doubt, "Where a label teaches the model most (N)"
        )
        self.summary, self.bars = Text(lines=2), Bars()
        self.add(row(self.accept, self.correct, self.next, stretch=2), self.summary, self.bars)
        self.follow(self._refresh, "point", "region", "grade_map")

    def _refresh(self) -> None:
        grade_map, cube, region = self.state.grade_map, self.state.cube, self.state.region
        cell, text, bars = self.state.cell, "Click tissue with Inspect to see its grade here.", []
        if grade_map and cube and region is not None:
            areas = grade_map.areas(region)
            text = region_state(grade_map, areas, cube.pixel_size)
            bars = [
                Bar(each.name, [(each.colour, each.share)], f"{each.share * 100:.0f} %")
                for each in areas
                if each.pixels
            ]
        elif grade_map and cell is not None and (point := self.state.point):
            text, bars = point_state(grade_map, *point), _probabilities(grade_map, cell)
        self.summary.setText(text)
        self.bars.set_bars(bars)
        self.accept.setEnabled(cell is not None and bool(bars))
        self.correct.setEnabled(cell is not None or region is not None)

    def _fill_menu(self, menu: QMenu) -> None:
        for position, each in enumerate(self.state.project.labels.classes):
            text = f"{each.name}\t{CLASS_KEYS[position : position + 1]}"
            item = self.menu_item(menu, text, partial(self.controller.label_selection, each.name))
            item.setIcon(swatch(each.colour))
        item = self.menu_item(
            menu, IGNORE.name, partial(self.controller.label_selection, IGNORE.name)
        )
        item.setIcon(swatch(IGNORE.colour))


def _probabilities(grade_map: GradeMap, cell: int) -> list[Bar]:
    grades, colours = grade_map.grades, {each.name: each.colour for each in grade_map.classes}
    if grades is None or not grades.graded[cell]:
        return []
    return [
        Bar(name, [(colours[name], share)], percent(share))
        for name, share in zip(grades.classes, grades.probabilities[cell], strict=True)
        if name in grade_map.model_classes
    ]


class Reasons(PanelWidget):
    """Why this grade: how each base learner votes, and the labelled tiles most like this one."""

    def __init__(self, controller: ReviewController) -> None:
        super().__init__(controller)
        self.alike: list[Alike] = []
        self._asked: object = None
        self.heading, self.votes, self.alike_heading = Text(), Bars(), Text()
        self.links = [QToolButton() for _ in range(_COUNT)]
        for position, link in enumerate(self.links):
            link.setToolButtonStyle(Qt.ToolButtonStyle.ToolButtonTextUnderIcon)
            link.setIconSize(QSize(_SIDE, _SIDE))
            link.setFixedSize(_SIDE + 24, _SIDE + 26)
            link.setFocusPolicy(Qt.FocusPolicy.NoFocus)
            link.clicked.connect(self.guarded(partial(self._follow_link, position)))
        pictures = row(*self.links)
        pictures.addStretch()
        self.add(self.alike_heading, pictures, self.heading, self.votes)
        self.follow(self._refresh, "point", "grade_map", lazily=True)

    def _refresh(self) -> None:
        controller, cell = self.controller, self.state.cell
        grade_map, model = controller.state.grade_map, controller.state.model
        grades = grade_map.grades if grade_map else None
        if not (grade_map and grades and model and cell is not None and grades.graded[cell]):
            self.heading.setText("Click a tile that the model has graded.")
            self.votes.set_bars([])
            self._asked = None
            self._show_alike(None, [], "")
            return
        if controller.state.graded_by != model.id:
            return  # the new model's grades are about to arrive
        colours = [each.colour for each in grade_map.classes]
        self.heading.setText("How each measure votes:")
        self.votes.set_bars(
            [
                Bar(
                    member,
                    list(zip(colours, votes.tolist(), strict=True)),
                    f"{grades.classes[votes.argmax()]} {percent(votes.max())}",
                )
                for member, votes in zip(model.members, grades.votes[cell], strict=True)
            ]
        )
        if (question := (controller.state.grades, cell)) != self._asked:
            self._asked = question
            self._show_alike(question, [], "Looking for alike tiles…")
            state, cache = self.state, controller.cache
            controller.jobs.start(
                f"Alike tiles for {id(self)}",
                lambda _: alike_tiles(state, _COUNT, cache),
                self.while_alive(partial(self._show_alike, question)),
                quiet=True,
            )

    def _show_alike(self, question: object, alike: list[Alike], heading: str | None = None) -> None:
        if question != self._asked:
            return
        self.alike = alike
        found = (
            "Your most alike tiles (click to go there):"
            if alike
            else "No labelled tile to compare with."
        )
        self.alike_heading.tell(found if heading is None else heading)
        for position, link in enumerate(self.links):
            link.setVisible(position < len(alike))
        for link, (tile, picture) in zip(self.links, alike, strict=False):
            link.setIcon(QIcon(thumbnail(picture, 2 * _SIDE)))
            name = link.fontMetrics().elidedText(
                tile.annotation.label, Qt.TextElideMode.ElideRight, _SIDE + 16
            )
            link.setText(caption(name))
            link.setToolTip(tooltip(f"{tile.annotation.label} in {tile.entry.name}"))

    def _follow_link(self, position: int) -> None:
        self.controller.go_to_tile(self.alike[position].tile.place)


class Advanced(PanelWidget):
    """The recipe and the tile size, which most users never change."""

    def __init__(self, controller: ReviewController) -> None:
        super().__init__(controller)
        self.recipe, self.description = ComboBox(), Text()
        self.tile_size = spin_box(32, 1024, 32, "Your labels stay, and are cut into the new tiles.")
        self.tile_size.setSingleStep(16)
        form = QFormLayout()
        form.addRow("Tile size in pixels", self.tile_size)
        form.addRow("Method", self.recipe)
        self.add(form, self.description)
        self.follow(self._refresh, "settings", "cubes")
        self.recipe.activated.connect(
            self.guarded(lambda: self._store(recipe=self.recipe.currentData()))
        )
        self.tile_size.valueChanged.connect(
            self.guarded(lambda: self._store(tile_size=self.tile_size.value()))
        )

    def _store(self, **settings: object) -> None:
        with self.controller.edit() as project:
            project.configure(**settings)

    def _refresh(self) -> None:
        from napari_mmlbp.learn.recipes import RECIPES

        project = self.state.project
        recipe = project.settings.recipe if project.settings.recipe in RECIPES else "default"
        self.recipe.offer([(name, name) for name in RECIPES], recipe)
        with signals_blocked(self.tile_size):
            self.tile_size.setMinimum(min(self.tile_size.minimum(), project.tile_size))
            self.tile_size.setValue(project.tile_size)
        self.description.setText(RECIPES[recipe].description)
