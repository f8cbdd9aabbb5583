"""The base of every widget that shows the review or acts on it."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from psygnal import SignalInstance
from qtpy.compat import isalive
from qtpy.QtCore import Qt
from qtpy.QtGui import QShowEvent
from qtpy.QtWidgets import QLayout, QMenu, QPushButton, QVBoxLayout, QWidget

from napari_mmlbp.ui.session import session_of
from napari_mmlbp.ui.widgets import SPACING, caption, tooltip

if TYPE_CHECKING:
    from napari.components import ViewerModel


class PanelWidget(QWidget):
    """A column of widgets. It holds no state of its own, so closing it loses nothing."""

    def __init__(self, napari_viewer: "ViewerModel") -> None:
        super().__init__()
        self.session = session_of(napari_viewer)
        self.viewer, self.review = self.session.viewer, self.session.review
        self._followers: list[_Follower] = []
        self.column = QVBoxLayout(self)
        self.column.setContentsMargins(0, 0, 0, 0)
        self.column.setSpacing(SPACING)

    def add(self, *items: QWidget | QLayout) -> None:
        for item in items:
            if isinstance(item, QLayout):
                self.column.addLayout(item)
            else:
                self.column.addWidget(item)

    def follow(
        self, refresh: Callable[[], object], *signals: SignalInstance, lazily: bool = False
    ) -> None:
        """Call `refresh` now and at each signal, for as long as this widget lives.

        `lazily` puts that off while the widget is out of sight.
        """
        follower = _Follower(self, refresh, signals, lazily)
        self._followers.append(follower)
        self.destroyed.connect(follower.stop)
        follower.notify()

    def guarded(self, action: Callable[[], object]) -> Callable[..., None]:
        """`action` as a Qt slot: it gets no arguments, and its errors go to the panel."""
        review = self.review

        def slot(*_: Any) -> None:
            with review.attempt():
                action()

        return slot

    def while_alive(self, call: Callable[..., object]) -> Callable[..., object]:
        """`call` for a job's result: it does nothing if this widget has been closed for good."""
        return lambda *values: call(*values) if isalive(self) else None

    def button(self, text: str, action: Callable[[], object], tip: str = "") -> QPushButton:
        button = QPushButton(caption(text))
        button.setToolTip(tooltip(tip))
        button.setFocusPolicy(Qt.FocusPolicy.NoFocus)  # keys stay with the image
        button.clicked.connect(self.guarded(action))
        return button

    def menu_button(self, text: str, fill: Callable[[QMenu], object], tip: str = "") -> QPushButton:
        """A button with a menu, which `fill` builds with `menu_item` each time it opens."""
        menu = QMenu(self)

        def pop_up() -> None:
            menu.clear()
            fill(menu)
            menu.popup(button.mapToGlobal(button.rect().bottomLeft()))

        button = self.button(f"{text} ▾", pop_up, tip)
        return button

    def menu_item(self, menu: QMenu, text: str, action: Callable[[], object]) -> Any:
        item: Any = menu.addAction(caption(text))
        item.triggered.connect(self.guarded(action))
        return item

    def showEvent(self, event: QShowEvent | None) -> None:
        super().showEvent(event)
        for follower in self._followers:
            if follower.behind:
                follower.notify()


class _Follower:
    def __init__(
        self,
        widget: QWidget,
        refresh: Callable[[], object],
        signals: tuple[SignalInstance, ...],
        lazily: bool,
    ) -> None:
        self._widget, self._refresh, self._signals, self._lazily = widget, refresh, signals, lazily
        self.behind = False
        for signal in signals:
            signal.connect(self.notify)

    def notify(self) -> None:
        self.behind = self._lazily and not self._widget.isVisible()
        if not self.behind:
            self._refresh()

    def stop(self) -> None:
        for signal in self._signals:
            signal.disconnect(self.notify)
