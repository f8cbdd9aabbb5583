"""The whole review in one dock."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING

from qtpy.QtCore import QSize, Qt
from qtpy.QtWidgets import QTabWidget, QVBoxLayout, QWidget

from napari_mmlbp.ui.footer import Footer
from napari_mmlbp.ui.header import Header
from napari_mmlbp.ui.offers import StartPage
from napari_mmlbp.ui.part import PanelWidget
from napari_mmlbp.ui.section import Section

if TYPE_CHECKING:
    from napari.components import ViewerModel

SECTIONS = {
    "Image": "napari_mmlbp.ui.image.section:ImageSection",
    "Bands": "napari_mmlbp.ui.bands.section:BandsSection",
    "Texture": "napari_mmlbp.ui.texture.section:TextureSection",
    "Grade": "napari_mmlbp.ui.grade.section:GradeSection",
    "Validate": "napari_mmlbp.ui.validate:ValidateSection",
    "Export": "napari_mmlbp.ui.export.section:ExportSection",
}


class ReviewPanel(PanelWidget):
    """A section is built, and its libraries imported, when its tab is first chosen."""

    def __init__(self, napari_viewer: "ViewerModel") -> None:
        super().__init__(napari_viewer)
        self._sections: dict[str, Section] = {}
        self._pages: dict[str, QVBoxLayout] = {}
        self.header, self.offers = Header(napari_viewer), StartPage(napari_viewer)
        self.tabs = QTabWidget()
        self.tabs.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.tabs.setStyleSheet(
            "QTabBar::tab { padding: 3px 7px; } QTabWidget::pane { padding: 0; }"
        )
        for title in SECTIONS:
            page = QWidget()
            self._pages[title] = QVBoxLayout(page)
            self._pages[title].setContentsMargins(0, 0, 0, 0)
            self.tabs.addTab(page, title)
        self.footer = Footer(napari_viewer)
        self.column.setContentsMargins(4, 0, 4, 0)
        self.add(self.header, self.offers)
        self.column.addWidget(self.tabs, 1)
        self.add(self.footer)
        self.open("Grade")
        self.tabs.currentChanged.connect(
            self.guarded(lambda: self.open(list(SECTIONS)[self.tabs.currentIndex()]))
        )

    def open(self, title: str) -> Section:
        """Bring a section to the front, and return it."""
        position = list(SECTIONS).index(title)
        if title not in self._sections:
            section = self._sections[title] = resolve_name(SECTIONS[title])(self.viewer)
            section.footer.hide()
            self._pages[title].addWidget(section)
        self.tabs.setCurrentIndex(position)
        return self._sections[title]

    def sizeHint(self) -> QSize:
        return QSize(430, 680)
