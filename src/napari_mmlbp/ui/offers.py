"""The ways on when there is nothing to look at: open something, go on with it, or find it again."""

from functools import partial
from typing import TYPE_CHECKING

from qtpy.QtWidgets import QMenu

from napari_mmlbp.project import unnamed
from napari_mmlbp.ui import dialogs
from napari_mmlbp.ui.header import add_folder, add_images, continuation, open_project
from napari_mmlbp.ui.part import PanelWidget
from napari_mmlbp.ui.session import PLUGIN
from napari_mmlbp.ui.widgets import caption, row

if TYPE_CHECKING:
    from napari.components import ViewerModel


class StartPage(PanelWidget):
    def __init__(self, napari_viewer: "ViewerModel") -> None:
        super().__init__(napari_viewer)
        review = self.review
        self._earlier = unnamed.earlier_work()[:1]
        self.resume = self.button("", lambda: review.open_project(self._earlier[0]))
        self.resume.setStyleSheet("font-weight: bold;")
        if self._earlier:
            self.resume.setText(caption(continuation(self._earlier[0])))
        self.starts = [
            self.button("Open images…", partial(add_images, self)),
            self.button("Folder…", partial(add_folder, self), "Add every image in a folder."),
            self.button("Project…", partial(open_project, self), "Open a saved project."),
            self.menu_button("Samples", self._fill_samples),
        ]
        self.relink = self.button("Find the image…", self._relink)
        self.trust = self.button(
            "Use the changed file",
            self._trust,
            "If only its header was edited, the labels still fit.",
        )
        self.add(self.resume, row(*self.starts), row(self.relink, self.trust))
        self.follow(self._refresh, review.cube_changed, review.cubes_changed, review.labels_changed)

    def _refresh(self) -> None:
        review, project = self.review, self.review.project
        fresh = unnamed.is_unnamed(project.folder) and not unnamed.has_work(project)
        self.resume.setVisible(fresh and self._earlier not in ([], [project.folder]))
        for button in self.starts:
            button.setVisible(not len(project.cubes))
        lost = review.entry if review.cube is None else None
        self.relink.setVisible(lost is not None)
        self.trust.setVisible(lost is not None and not project.cubes.is_missing(lost.id))

    def _trust(self) -> None:
        if source := self.review.source:
            self.review.set_source(source)

    def _fill_samples(self, menu: QMenu) -> None:
        from npe2 import PluginManager

        for sample in PluginManager.instance().get_manifest(PLUGIN).contributions.sample_data or ():
            self.menu_item(
                menu, sample.display_name, partial(self.viewer.open_sample, PLUGIN, sample.key)
            )

    def _relink(self) -> None:
        entry = self.review.entry
        if entry and (path := dialogs.open_file(self, f"Where is {entry.name} now?")):
            self.session.loop.browser.relink(path)
