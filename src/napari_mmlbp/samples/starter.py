"""The model that ships with the package."""

from os import PathLike
from pathlib import Path

from napari_mmlbp.model.model import Model, load_model

STARTER = "colorectal-he"
STARTER_FILE = Path(__file__).with_name(f"{STARTER}.mmlbp")


def find_model(name_or_path: str | PathLike[str]) -> Model:
    """The model in a `.mmlbp` file, or the starter model by its name, "colorectal-he"."""
    return load_model(STARTER_FILE if name_or_path == STARTER else name_or_path)
