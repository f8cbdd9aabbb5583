"""The grades that tiles can have: the built-in sets, their order of severity, and colours."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain, cycle

# Okabe and Ito's colours, then Tol's: they stay apart for colour-blind eyes.
BLUE, SKY, YELLOW, RED, GREEN = "#0072B2", "#56B4E9", "#F0E442", "#D55E00", "#009E73"
PALETTE = (BLUE, YELLOW, RED, SKY, GREEN, "#CC79A7", "#E69F00", "#332288", "#882255", "#999933")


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


def describe(names: Sequence[str]) -> tuple[TissueClass, ...]:
    """Each name's built-in description and colour, or else a colour that is still free."""
    known = {name: _KNOWN[name.casefold()] for name in names if name.casefold() in _KNOWN}
    taken = {match.colour for match in known.values()}
    free = chain((colour for colour in PALETTE if colour not in taken), cycle(PALETTE))
    return tuple(
        TissueClass(name, match.description, match.colour, match.severity)
        if (match := known.get(name))
        else TissueClass(name, colour=next(free))
        for name in names
    )
