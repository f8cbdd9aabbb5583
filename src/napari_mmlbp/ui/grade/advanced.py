"""The method's settings, which most users never need."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from magicgui.widgets import ComboBox, Container, SpinBox

from napari_mmlbp.learn.recipes import RECIPES
from napari_mmlbp.ui.part import PanelWidget
from napari_mmlbp.ui.widgets import Text

if TYPE_CHECKING:
    from napari.components import ViewerModel


class Advanced(PanelWidget):
    def __init__(self, napari_viewer: "ViewerModel") -> None:
        super().__init__(napari_viewer)
        self.recipe = ComboBox(choices=list(RECIPES), label="Method")
        self.tile_size = SpinBox(min=32, max=1024, step=16, label="Tile size in pixels")
        self.tile_size.tooltip = "Your labels stay, and are cut into the new tiles."
        self.tile_size.native.setKeyboardTracking(False)
        self._form = Container(widgets=[self.tile_size, self.recipe])
        self._form.margins = (0, 0, 0, 0)
        self.description = Text()
        self.add(self._form.native, self.description)
        self.follow(self._refresh, self.review.settings_changed)
        for name in ("recipe", "tile_size"):
            getattr(self, name).changed.connect(self._setter(name))

    def _setter(self, name: str) -> Callable[..., None]:
        return self.guarded(
            lambda: self.review.project.configure(**{name: getattr(self, name).value})
        )

    def _refresh(self) -> None:
        project = self.review.project
        recipe = project.settings.recipe if project.settings.recipe in RECIPES else "default"
        with self.recipe.changed.blocked(), self.tile_size.changed.blocked():
            self.recipe.value = recipe
            self.tile_size.min = min(self.tile_size.min, project.tile_size)
            self.tile_size.value = project.tile_size
        self.description.setText(RECIPES[recipe].description)
