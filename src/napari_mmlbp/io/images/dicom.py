"""Which files make up a DICOM slide: one for each pyramid level and side picture."""

from contextlib import suppress
from pathlib import Path

import pydicom

from napari_mmlbp.core.errors import InputError
from napari_mmlbp.io.limits import refusing
from napari_mmlbp.io.listing import entries, per_folder


def series_files(path: Path) -> list[Path]:
    """The files in the folder of `path` that are of its series, in natural order."""
    series = _series_in(path.parent)
    if (own := series.get(path.name)) is None:
        return [path]
    return [path.with_name(name) for name, each in series.items() if each == own]


@per_folder
def _series_in(folder: Path) -> dict[str, bytes]:
    series = {}
    for entry in entries(folder):
        with suppress(InputError), refusing(entry.path):  # Reading it will say what is wrong.
            if entry.is_file() and pydicom.misc.is_dicom(entry.path):
                found = pydicom.dcmread(
                    entry.path, stop_before_pixels=True, specific_tags=["SeriesInstanceUID"]
                )
                if "SeriesInstanceUID" in found:
                    series[entry.name] = found.get_item("SeriesInstanceUID").value
    return series
