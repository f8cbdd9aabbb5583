"""How each grade of synthetic tissue is built. Lengths are pixels; pairs are (least, most)."""

from dataclasses import dataclass

Span = tuple[float, float]


@dataclass(frozen=True)
class Nuclei:
    """One population of nuclei in the epithelium."""

    depth: Span
    """Distance from the gland's outer edge."""
    spacing: float
    length: float
    width: float
    stain: float
    """Haematoxylin."""
    disorder: float = 0.12
    """Spread of direction (radians) and of size."""
    turn: float = 0.0
    """0 points at the lumen; a quarter turn lies along the wall."""


@dataclass(frozen=True)
class Pattern:
    """The architecture of one grade."""

    radius: Span | None = None
    """Of the glands; None for pure stroma."""
    elongation: float = 1.3
    lobes: float = 0.03
    """How far outlines depart from ellipses."""
    packing: float = 1.0
    """Below 1, glands press into each other."""
    gap: float = 5.0
    """The least stroma between two glands."""
    wall: float = 20.0
    """Thickness of the epithelium."""
    tufts: float = 0.1
    """Folds of the epithelium into the lumen, as a share of the wall."""
    sieve: bool = False
    """Small punched-out lumens (cribriform growth)."""
    goblets: bool = False
    cytoplasm: tuple[float, float] = (0.2, 0.4)
    """Haematoxylin and eosin."""
    nuclei: tuple[Nuclei, ...] = ()
    lymphocytes: float = 40.0
    """Their spacing in the stroma."""


_BASAL = Nuclei((1, 2.5), 9, 3.4, 1.3, 1.2, turn=1.57)

ORGANS: dict[str, dict[str, Pattern]] = {
    "colorectal": {
        "BH": Pattern(
            radius=(29, 38), wall=24, tufts=0.14, gap=9, packing=1.04, goblets=True,
            cytoplasm=(0.22, 0.42), lymphocytes=7.5,
            nuclei=(Nuclei((3.5, 5.5), 4.2, 3.7, 1.9, 1.05),),
        ),
        "IN": Pattern(
            radius=(36, 52), elongation=2.1, lobes=0.07, packing=0.92, gap=7, wall=27, tufts=0.08,
            cytoplasm=(0.36, 0.55), lymphocytes=9,
            nuclei=(Nuclei((5, 16), 4.0, 6.2, 1.55, 1.1, disorder=0.1),),
        ),
        "Ca": Pattern(
            radius=(24, 66), elongation=1.8, lobes=0.2, packing=0.8, gap=6, wall=44, tufts=0.4,
            sieve=True, cytoplasm=(0.4, 0.48), lymphocytes=15,
            nuclei=(Nuclei((3, 99), 7.0, 4.4, 3.0, 0.85, disorder=0.7),),
        ),
    },
    "prostate": {
        "Str": Pattern(),
        "BPH": Pattern(
            radius=(32, 52), elongation=1.6, lobes=0.13, packing=0.9, gap=12, wall=15, tufts=0.45,
            cytoplasm=(0.1, 0.26),
            nuclei=(_BASAL, Nuclei((5, 7), 5.6, 2.7, 2.3, 0.95)),
        ),
        "PIN": Pattern(
            radius=(38, 58), elongation=1.6, lobes=0.1, packing=0.86, gap=9, wall=26, tufts=0.42,
            cytoplasm=(0.32, 0.42),
            nuclei=(_BASAL, Nuclei((5, 24), 5.2, 4.3, 2.2, 1.0, disorder=0.25)),
        ),
        "PCa": Pattern(
            radius=(12, 20), elongation=1.6, lobes=0.06, packing=0.9, gap=3.5, wall=9.5,
            cytoplasm=(0.27, 0.34), lymphocytes=25,
            nuclei=(Nuclei((3, 4.5), 6.8, 3.3, 2.9, 0.85, disorder=0.4),),
        ),
    },
}  # fmt: skip
