"""What the overlay shows, and how strongly."""

from functools import partial
from typing import TYPE_CHECKING

from qtpy.QtWidgets import QLabel, QMenu
from superqt.utils import signals_blocked

from napari_mmlbp.core.grade_map import RAMP
from napari_mmlbp.ui.part import PanelWidget
from napari_mmlbp.ui.widgets import ComboBox, check_box, row, slider

if TYPE_CHECKING:
    from napari.components import ViewerModel

_DETAIL = {1: "Tiles side by side", 2: "Finer: 4 times the tiles", 4: "Finest: 16 times the tiles"}
_STOPS = ", ".join(f"stop: {i / (len(RAMP) - 1)} {colour}" for i, colour in enumerate(RAMP))


class LookBar(PanelWidget):
    def __init__(self, napari_viewer: "ViewerModel") -> None:
        super().__init__(napari_viewer)
        self._overlay = overlay = self.session.overlay
        self.visible = check_box("Overlay", "Show or hide it (H)")
        self.visible.clicked.connect(lambda shown: overlay.set_look(visible=shown))
        self.mode = ComboBox("What the colours mean (U switches to confidence)")
        self.mode.activated.connect(self.guarded(self._choose))
        self.opacity = slider(0, 100, "How strongly the overlay covers the image")
        self.opacity.valueChanged.connect(lambda value: overlay.set_look(opacity=value / 100))
        self.threshold = slider(0, 100, "Leave tiles clear where the model is less sure than this")
        self.threshold.valueChanged.connect(lambda value: overlay.set_look(threshold=value / 100))
        self.least = QLabel()
        self.least.setMinimumWidth(self.least.fontMetrics().horizontalAdvance("Hide below 100 % "))
        self.detail = self.menu_button("Detail", self._fill_detail, "Overlapping tiles: slower.")
        self.scale = [QLabel("0"), QLabel(), QLabel("100")]
        self.scale[1].setFixedSize(40, 10)
        self.scale[1].setStyleSheet(f"background: qlineargradient(x1: 0, x2: 1, {_STOPS});")
        self.add(
            row(self.visible, self.mode, *self.scale, self.detail, stretch=1),
            row("Opacity", self.opacity, self.least, self.threshold),
        )
        review = self.review
        self.follow(
            self._refresh, overlay.look_changed, review.model_changed, review.labels_changed
        )

    def _refresh(self) -> None:
        look, model, labels = self._overlay.look, self.review.model, self.review.project.labels
        own = {name: labels.class_for(name) for name in (model.classes if model else ())}
        known = dict.fromkeys(each.name if each else name for name, each in own.items())
        self._modes: list[tuple[str, str | None]] = [("grade", None), ("confidence", None)]
        self._modes += [("probability", name) for name in known]
        self._modes += [("tissue", None)]
        texts = [f"Probability of {name}" if name else mode.title() for mode, name in self._modes]
        chosen = look.mode, look.of_class if look.mode == "probability" else None
        if chosen not in self._modes:
            self._overlay.set_look(mode="grade")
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
        self._overlay.set_look(mode=mode, of_class=name, visible=True)

    def _fill_detail(self, menu: QMenu) -> None:
        grader = self.session.loop.grader
        for overlap, text in _DETAIL.items():
            item = self.menu_item(menu, text, partial(grader.set_overlap, overlap))
            item.setCheckable(True)
            item.setChecked(overlap == grader.overlap)
