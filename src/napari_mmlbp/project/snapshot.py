"""Reading a project."""

from napari_mmlbp.project.project import Project

ProjectReader = Project
