"""Regions as another program's file describes them, before they become annotations."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from shapely.geometry.base import BaseGeometry

from napari_mmlbp.core.annotations import Kind

UNCLASSIFIED = "unclassified"


@dataclass(frozen=True)
class Region:
    """A valid polygon or multipolygon, in (x, y) pixels from the image's top-left corner."""

    geometry: BaseGeometry
    label: str = UNCLASSIFIED
    colour: str | None = None
    measurements: dict[str, float] = field(default_factory=dict)
    computed: bool = False
    """A program made it, and no person is known to have agreed."""
    kind: Kind = "imported"
    model: str | None = None


@dataclass(frozen=True)
class Regions:
    """The regions that one annotation file holds."""

    path: Path
    regions: list[Region]
    skipped: Counter[str] = field(default_factory=Counter)
    """How many of its objects are no regions, by reason."""
    named: bool = True
    """False where the labels are a mask's numbers or colours, which say nothing of a class."""
