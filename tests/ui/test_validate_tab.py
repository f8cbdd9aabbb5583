from dataclasses import replace

from driving import review_in
from napari.components import ViewerModel
from reviewing import label_top

from napari_mmlbp.ui.validate_tab import ValidateSection


def test_the_plots_use_the_projects_names_and_colours(qtbot, project):
    qtbot.addWidget(section := ValidateSection(*review_in(ViewerModel())))
    section.show()
    label_top(project)
    controller = section.controller
    controller.use_project(project)
    controller.set_live(False)
    controller.train()
    controller.jobs.finish()
    with controller.edit():
        project.labels.rename("Ca", "Tumour")
        project.labels.set_classes([replace(c, colour="#123456") for c in project.labels.classes])
    controller.jobs.finish()
    names = [label.get_text() for label in section.confusion.axes.get_xticklabels()]
    assert names == ["BH", "Tumour"]
    assert [line.get_color() for line in section.curves.axes.lines[1:3]] == ["#123456"] * 2
