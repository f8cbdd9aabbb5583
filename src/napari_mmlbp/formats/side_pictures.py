"""The pictures that a scanner stores beside a slide: its label, an overview and thumbnails.

They show no tissue to grade, and the first two often show the patient's name.
"""

import re
from pathlib import Path

from napari_mmlbp.errors import InputError

_WORDS = r"(?:slide ?)?(?:label|macro|overview|thumbnail|preview)"
_ENDING = r"(?:[ _]?(?:image|picture|photo|photograph))?(?:[ _]?#?[0-9]+)?[\])]?"
_ALONE = re.compile(_WORDS + _ENDING, re.I)
_IN_NAME = re.compile(rf"^{_WORDS} |(?<![a-z]){_WORDS}{_ENDING}$", re.I)


def side_pictures(path: Path, names: list[str]) -> list[bool]:
    """For the name of each image in a file, whether it is a side picture's.

    Converters write `label`, `macro image` or `slide.vsi - overview`. If all names have such a
    word, as in `colon overview`, it counts only where it stands alone.

    Raises
    ------
    InputError
        If the file holds nothing else.
    """
    found = [bool(_IN_NAME.search(name.strip())) for name in names]
    if all(found):
        found = [bool(_ALONE.fullmatch(name.rpartition(" - ")[2].strip())) for name in names]
    if all(found):
        raise InputError(
            f"{path}: holds only a slide's label or overview picture ({names[0][:40]!r}), "
            "and not the scan. Export the scan itself."
        )
    return found
