"""How much of each grade an image or a case holds."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from napari_mmlbp.classes import TissueClass
from napari_mmlbp.export.results import Result
from napari_mmlbp.files import write_csv
from napari_mmlbp.review.shown import DOUBTS, square_millimetres


@dataclass(frozen=True, eq=False)
class Summary:
    """Areas by class. A doubtful cell counts as uncertain or unfamiliar, not as its class."""

    source: str
    case: str | None
    parts: tuple[TissueClass, ...]
    """The classes, then `DOUBTS`; the arrays follow this order."""
    pixels: np.ndarray
    square_mm: np.ndarray | None
    """None unless every pixel size is known."""
    suspected: frozenset[str]
    """The likeliest classes of the doubtful cells."""
    marked: frozenset[str]
    """The classes that a person marked on tissue."""
    unknown: tuple[str, ...]
    """The classes that the model never gives, so that only marks can show them."""
    warnings: tuple[str, ...]
    images: int = 1

    @classmethod
    def of(cls, result: Result) -> "Summary":
        shown, size = result.shown, result.cube.pixel_size
        pixels = np.array([round(area.pixels) or int(area.pixels > 0) for area in shown.areas()])
        return cls(
            str(result.entry.source.path),
            result.entry.case,
            shown.legend,
            pixels,
            pixels * square_millimetres(1, size) if size else None,
            frozenset(shown.suspected()),
            frozenset(mark.label for mark in shown.marks.on_tissue),
            tuple(each.name for each in shown.classes if each.name not in shown.model_classes),
            tuple(result.warnings),
        )

    @classmethod
    def joined(cls, summaries: Sequence["Summary"]) -> "Summary":
        """Several images of one case together."""
        first, sized = summaries[0], [s.square_mm for s in summaries if s.square_mm is not None]
        return cls(
            first.source,
            first.case,
            first.parts,
            np.sum([each.pixels for each in summaries], axis=0),
            np.sum(sized, axis=0) if len(sized) == len(summaries) else None,
            frozenset().union(*(each.suspected for each in summaries)),
            frozenset().union(*(each.marked for each in summaries)),
            first.unknown,
            tuple(dict.fromkeys(warning for each in summaries for warning in each.warnings)),
            len(summaries),
        )

    @property
    def shares(self) -> np.ndarray:
        """Of the tissue: by true area where that is known, else by pixels."""
        areas = self.pixels if self.square_mm is None else self.square_mm
        return areas / (areas.sum() or 1)

    @property
    def doubtful_share(self) -> float:
        return float(self.shares[-len(DOUBTS) :].sum())

    @property
    def highest(self) -> TissueClass | None:
        """The most severe class that a person labelled or the model is confident of."""
        return _most_severe([p for p, area in zip(self.parts, self.pixels, strict=True) if area])

    @property
    def unranked(self) -> list[str]:
        """The classes found that have no severity: any of them may be worse than `highest`."""
        classes = zip(self.parts[: -len(DOUBTS)], self.pixels, strict=False)
        return [each.name for each, area in classes if area and each.severity is None]

    @property
    def highest_suspected(self) -> TissueClass | None:
        """A class above `highest` that doubtful cells lean to, so that it is not overlooked."""
        worst = _most_severe([each for each in self.parts if each.name in self.suspected])
        found = [each for each in (self.highest, worst) if each]
        return worst if worst != self.highest and _most_severe(found) == worst else None


def _most_severe(classes: Sequence[TissueClass]) -> TissueClass | None:
    ranked = [each for each in classes if each.severity is not None]
    return max(ranked, key=lambda each: each.severity or 0, default=None)


def by_case(summaries: Sequence[Summary]) -> list[Summary]:
    """One summary per case. An image without a case stands alone: its patient is not known."""
    groups = defaultdict(list)
    for position, each in enumerate(summaries):
        groups[each.case or position].append(each)
    return [Summary.joined(group) for group in groups.values()]


def write_summaries(
    path: Path, summaries: Sequence[Summary], warnings: Callable[[Summary], list[str]]
) -> None:
    """One row each, with more `warnings`. `source` is empty for a row of several images."""
    parts = summaries[0].parts
    names = [each.name for each in parts[: -len(DOUBTS)]] + [str(status) for status in DOUBTS]
    header = ["case", "source", "images", "highest_grade", "higher_grade_suspected"]
    header += ["unranked_classes", "doubtful_share", "tissue_px", "tissue_mm2"]
    header += [f"{unit}_{name}" for unit in ("share", "px", "mm2") for name in names]
    rows = (
        [*_row(each), "; ".join(each.unknown), " ".join([*warnings(each), *each.warnings])]
        for each in summaries
    )
    write_csv(path, [*header, "never_given", "warnings"], rows)


def _row(summary: Summary) -> list[object]:
    square_mm = summary.square_mm
    return [
        summary.case,
        summary.source if summary.images == 1 else None,
        summary.images,
        *(each and each.name for each in (summary.highest, summary.highest_suspected)),
        "; ".join(summary.unranked),
        round(summary.doubtful_share, 6),
        int(summary.pixels.sum()),
        None if square_mm is None else round(square_mm.sum().item(), 9),
        *summary.shares.round(6).tolist(),
        *summary.pixels.tolist(),
        *([None] * len(summary.parts) if square_mm is None else square_mm.round(9).tolist()),
    ]
