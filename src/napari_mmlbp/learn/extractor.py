"""From the pixels of one window to one row of features."""

import hashlib
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from napari_mmlbp.errors import InputError
from napari_mmlbp.jobs import single_threaded_algebra
from napari_mmlbp.learn import vitals
from napari_mmlbp.learn.families.family import Block, Patch
from napari_mmlbp.learn.fitting.stack import MemberPlan
from napari_mmlbp.learn.intake import Band, Intake
from napari_mmlbp.learn.recipes import Ingredient, Recipe

FORMAT_VERSION = 1
"""Of the model file, and with it of what every feature means. Cached rows depend on it."""
_LAST_VISIBLE_NM = 750


@dataclass(frozen=True)
class Extractor:
    """A row is a tile's vital signs, then the features of each member in turn."""

    recipe: Recipe
    intake: Intake

    @cached_property
    def key(self) -> str:
        """Equal for extractors that give equal rows."""
        text = f"{FORMAT_VERSION}{self.recipe.model_dump_json()}{self.intake.model_dump_json()}"
        return hashlib.blake2b(text.encode(), digest_size=12).hexdigest()

    @cached_property
    def _blocks(self) -> list[tuple[Ingredient, Block]]:
        return [
            (ingredient, block._replace(member=block.member + self._range_name(bands)))
            for bands in self.intake.ranges
            for ingredient in self.recipe.ingredients
            for block in ingredient.family.blocks([b.label for b in bands], self.intake.tile_size)
        ]

    def _range_name(self, bands: tuple[Band, ...]) -> str:
        if len(self.intake.ranges) == 1:
            return ""
        infrared = [(other[0].nm or 0) > _LAST_VISIBLE_NM for other in self.intake.ranges]
        if infrared == [False, True]:
            return ", visible" if bands == self.intake.ranges[0] else ", infrared"
        return f", from {bands[0].label}"

    @property
    def members(self) -> tuple[str, ...]:
        return tuple(block.member for _, block in self._blocks)

    @cached_property
    def names(self) -> list[str]:
        """A name for each column of a row."""
        named = [f"{block.member}: {name}" for _, block in self._blocks for name in block.features]
        return [*vitals.NAMES, *named]

    @property
    def plans(self) -> list[MemberPlan]:
        ends = np.cumsum([len(vitals.NAMES)] + [len(block.features) for _, block in self._blocks])
        return [
            MemberPlan(np.arange(start, end), ingredient.learner, ingredient.cost)
            for (ingredient, _), start, end in zip(self._blocks, ends, ends[1:], strict=False)
        ]

    @cached_property
    def _spans(self) -> list[tuple[np.ndarray, np.ndarray, np.ndarray | None]]:
        """Each range's lows, highs and wavelengths."""
        known = self.intake.wavelengths is not None
        columns = (np.array([(b.low, b.high, b.nm or 0) for b in r]).T for r in self.intake.ranges)
        return [(low, high, nm if known else None) for low, high, nm in columns]

    @single_threaded_algebra()
    def row(self, values: np.ndarray, side: int, nodata: float | None = None) -> np.ndarray:
        """The row of a window that holds the intake's bands, where `side` pixels make a tile."""
        shown = np.prod(np.minimum(values.shape[1:], side)) / side**2
        values, missing = vitals.fill_missing(values, nodata)
        values = self.intake.resampled(values, side)
        parts = [vitals.vitals(values, 1 - shown * (1 - missing))]
        for low, high, nm in self._spans:
            patch, values = Patch(values[: len(low)], low, high, nm), values[len(low) :]
            parts += [item.family.describe(patch).ravel() for item in self.recipe.ingredients]
        row = np.concatenate(parts, dtype=np.float32)
        if not np.isfinite(row).all():
            raise InputError("A tile holds values too large to be light. Is a no-data value unset?")
        return row
