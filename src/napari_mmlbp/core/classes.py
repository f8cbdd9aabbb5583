"""The grades that tiles can have: the built-in sets, their order of severity, and colours."""

import colorsys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import chain, count

# Okabe and Ito's colours, then Tol's: they stay apart for colour-blind eyes.
BLUE, SKY, YELLOW, RED, GREEN = "#0072B2", "#56B4E9", "#F0E442", "#D55E00", "#009E73"
ORANGE, WINE = "#E69F00", "#882255"
PALETTE = (BLUE, YELLOW, RED, SKY, GREEN, "#CC79A7", ORANGE, "#332288", WINE, "#999933")
_GOLDEN_TURN = 0.381966  # hues this far apart never repeat, and spread evenly


@dataclass(frozen=True)
class TissueClass:
    """A grade or tissue type.

    `severity` is 0 for tissue without a lesion, 1 for benign, 2 for premalignant and 3 or more
    for malignant lesions. It ranks the classes; one whose severity is None is not ranked.
    """

    name: str
    description: str = ""
    colour: str = BLUE
    severity: int | None = None

    @property
    def is_benign(self) -> bool:
        """Whether it is ranked as free of lesions, or as a benign one."""
        return self.severity is not None and not self.is_neoplastic

    @property
    def is_neoplastic(self) -> bool:
        """Whether it is ranked as premalignant or malignant."""
        return (self.severity or 0) >= 2


IGNORE = TissueClass("Ignore", "ink, folds and dust", "#B4B4B4")
"""Built into every project. What is marked with it is neither learned nor measured."""

_NORMAL = TissueClass("Normal", "normal mucosa", SKY, 0)
_CARCINOMA = TissueClass("Ca", "carcinoma", RED, 3)

CLASS_SETS: dict[str, tuple[TissueClass, ...]] = {
    "Colorectal": (
        TissueClass("BH", "benign hyperplasia", BLUE, 1),
        TissueClass("IN", "intraepithelial neoplasia", YELLOW, 2),
        _CARCINOMA,
    ),
    "Prostate": (
        TissueClass("Str", "stroma", SKY, 0),
        TissueClass("BPH", "benign prostatic hyperplasia", BLUE, 1),
        TissueClass("PIN", "prostatic intraepithelial neoplasia", YELLOW, 2),
        TissueClass("PCa", "prostatic carcinoma", RED, 3),
    ),
    "Prostate, Gleason": (
        TissueClass("Benign", "benign tissue", BLUE, 1),
        TissueClass("G3", "Gleason pattern 3", ORANGE, 3),
        TissueClass("G4", "Gleason pattern 4", RED, 4),
        TissueClass("G5", "Gleason pattern 5", WINE, 5),
    ),
    "Colorectal polyps": (
        TissueClass("NRP", "no remarkable pathology", SKY, 0),
        TissueClass("HP", "hyperplastic polyp", BLUE, 1),
        TissueClass("TA", "tubular adenoma", YELLOW, 2),
        _CARCINOMA,
    ),
}

_KNOWN = {known.name.casefold(): known for known in chain([IGNORE, _NORMAL], *CLASS_SETS.values())}


def usual_spelling(name: str) -> str:
    """The built-in spelling of a built-in class (`ca` gives `Ca`); any other name as it is."""
    known = _KNOWN.get(name.casefold())
    return known.name if known else name


def in_order(names: Iterable[str]) -> tuple[str, ...]:
    """Distinct names: users' own in alphabetical order, then built-in ones by rising severity."""
    severity = {described.name: described.severity for described in describe(list(set(names)))}
    return tuple(
        sorted(severity, key=lambda name: (severity[name] is not None, severity[name] or 0, name))
    )


def free_colour(taken: Iterable[str]) -> str:
    """The first colour of `PALETTE` that is not `taken`, or else a further hue that is not."""
    used = {colour.upper() for colour in taken}
    hues = (
        colorsys.hsv_to_rgb(step * _GOLDEN_TURN % 1, 0.8, (0.9, 0.6)[step % 2]) for step in count()
    )
    further = ("#" + bytes(round(255 * part) for part in rgb).hex().upper() for rgb in hues)
    return next(colour for colour in chain(PALETTE, further) if colour not in used)


def describe(names: Sequence[str]) -> tuple[TissueClass, ...]:
    """Each name's built-in description and severity, if any, and a colour that no other has.

    A built-in class keeps its usual colour, unless one before it in `names` has that too.
    """
    known = [_KNOWN.get(name.casefold()) for name in names]
    usual = [match.colour for match in known if match]
    described: list[TissueClass] = []
    for name, match in zip(names, known, strict=True):
        given = [each.colour for each in described]
        keeps_colour = match and match.colour not in given
        colour = match.colour if match and keeps_colour else free_colour(usual + given)
        described.append(replace(match or TissueClass(name), name=name, colour=colour))
    return tuple(described)
