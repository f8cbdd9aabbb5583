"""Choosing what a cube is calibrated with."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from qtpy.QtWidgets import QGridLayout, QLabel, QMenu

from napari_mmlbp.core.errors import InputError
from napari_mmlbp.core.grid import Box
from napari_mmlbp.image_ref import ImageRef
from napari_mmlbp.ui import dialogs
from napari_mmlbp.ui.image.asking import open_asking
from napari_mmlbp.ui.image.pointing import Pointer
from napari_mmlbp.ui.image.rereading import apply_to_others, reread
from napari_mmlbp.ui.part import PanelWidget
from napari_mmlbp.ui.widgets import SPACING, Line

if TYPE_CHECKING:
    from napari.components import ViewerModel

GLASS_SIDE = 24
_SETTINGS = ("calibrate", "white", "dark", "glass", "confirmed")


class CalibrationForm(PanelWidget):
    def __init__(self, napari_viewer: "ViewerModel") -> None:
        super().__init__(napari_viewer)
        self.white, self.dark = Line(), Line()
        self._picking = False
        grid = QGridLayout()
        grid.setSpacing(SPACING)
        grid.setColumnStretch(1, 1)
        grid.addWidget(QLabel("White reference"), 0, 0)
        grid.addWidget(self.white, 0, 1)
        grid.addWidget(self.menu_button("Calibrate", self._fill_menu), 0, 2)
        grid.addWidget(QLabel("Dark reference"), 1, 0)
        grid.addWidget(self.dark, 1, 1)
        self.add(grid)
        Pointer(self, clicked=self._on_click)
        self.follow(self._refresh, self.review.cube_changed)

    def _refresh(self) -> None:
        cube, source = self.review.cube, self.review.source
        self._picking = False
        white = dark = "none"
        if cube and cube.calibrated:
            files = self._references() if source else (None, None)
            white = files[0].name if files[0] else "the file is calibrated already"
            dark = files[1].name if files[1] else dark
            if source and source.glass:
                white = f"bare glass at x {source.glass.x}, y {source.glass.y}"
        self.white.setText(white)
        self.dark.setText(dark)

    def _references(self) -> tuple[Path | None, Path | None]:
        """Those that the project reads the current cube with."""
        with suppress(InputError):  # The file has gone or changed since it was opened.
            image = self.review.project.cubes.image(self.review.need_cube()[0].id)
            if isinstance(image, ImageRef):
                return image.references()
        return None, None

    def _fill_menu(self, menu: QMenu) -> None:
        entry, cube = self.review.need_cube()
        self.menu_item(menu, "Click on bare glass to use as white", self.pick_glass)
        for role in ("white", "dark"):
            in_folder = entry.source.path.is_dir()
            item = self.menu_item(
                menu, f"Choose a {role} reference…", partial(self._choose, role, in_folder)
            )
            item.setEnabled(role == "white" or cube.calibrated)
        self.menu_item(menu, "Use the references beside the image", self.find_references)
        self.menu_item(menu, "Do not calibrate", lambda: self._use(calibrate=False))
        menu.addSeparator()
        self.menu_item(
            menu,
            "Use this calibration for all images",
            lambda: apply_to_others(self.review, *_SETTINGS),
        ).setEnabled(entry.source.glass is None)  # Another image has tissue there.

    def _use(self, **settings: Any) -> None:
        reread(self.review, **{"white": None, "dark": None, "glass": None} | settings)

    def _choose(self, role: str, in_folder: bool) -> None:
        choose = dialogs.open_folder if in_folder else dialogs.open_file
        if path := choose(self, f"The {role} reference"):
            self.use_reference(role, path)

    def use_reference(self, role: str, path: Path) -> None:
        settings: dict[str, Any] = {"glass": None} if role == "white" else {}
        reread(self.review, calibrate=True, **settings, **{role: path})

    def find_references(self) -> None:
        entry, _ = self.review.need_cube()
        asked = replace(entry.source.stored(), calibrate=True, confirmed=None)
        if (opened := open_asking(asked, self)) is None:
            return
        source = opened[0]
        if source.calibrate and source.references()[0] is None:
            raise InputError(
                f"No white reference, such as WHITEREF_{entry.name}, is beside the image."
            )
        self._use(**{name: getattr(source, name) for name in _SETTINGS})

    def pick_glass(self) -> None:
        self._picking = True
        self.review.say("Click on bare glass in the image, well away from tissue.")

    def _on_click(self, y: int, x: int) -> None:
        if not self._picking:
            return
        _, cube = self.review.need_cube()
        height, width = min(GLASS_SIDE, cube.height), min(GLASS_SIDE, cube.width)
        top = min(max(y - height // 2, 0), cube.height - height)
        left = min(max(x - width // 2, 0), cube.width - width)
        with self.review.attempt():
            reread(self.review, calibrate=True, white=None, glass=Box(top, left, height, width))
