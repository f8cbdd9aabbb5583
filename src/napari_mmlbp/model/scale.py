"""The scale at which a model grades an image, and finding it where a pixel size is unknown.

A few tiles at the model's own scale show whether the image is more or less magnified. Only then
are other scales tried, half an octave apart, for the one whose texture is most like training's.
"""

import threading
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cache as remembered
from typing import Any, NamedTuple, Protocol, TypeVar, cast
from weakref import WeakKeyDictionary

import numpy as np
from cachetools import LRUCache, cached

from napari_mmlbp.core.cube import Cube
from napari_mmlbp.core.errors import InputError
from napari_mmlbp.core.grid import Grid
from napari_mmlbp.core.jobs import Progress, no_progress
from napari_mmlbp.core.tissue_mask import Coverage
from napari_mmlbp.features.cache import FeatureCache
from napari_mmlbp.features.extraction import FeatureExtractor, extract
from napari_mmlbp.features.input_spec import MOST_ENLARGEMENT, MOST_REDUCTION, InputSpec
from napari_mmlbp.features.instruments import model_bands
from napari_mmlbp.features.profile import Profile
from napari_mmlbp.features.tissue_detection import find_tissue
from napari_mmlbp.image_ref import ImageRef

FINDING_SCALE = "Finding the scale"
SEARCHED = 2 ** (np.arange(-2, 7) / 2)
"""The scales that are tried, from a half to 8."""
_LEAST_GAIN, _LEAST_GAIN_NEARBY = 0.2, 0.3
"""How much less misfit another scale must have to displace the model's own. One that is next to
it needs more, since tissues differ by that much at one magnification."""
_OCTAVES_TO_START, _OCTAVES_TO_GO_ON = 0.4, 0.15
"""How far off `Profile.octaves` must put the tiles for the first step, and for each further one."""
_MISFIT_PER_OCTAVE = 0.2
_FEWEST_PROBES, _MOST_PROBES, _TILES_PER_PROBE = 3, 8, 12
_FLOOR = 0.5
"""Added to each distance, so that a tile which happens to be very typical cannot decide alone."""


class Grader(Protocol):
    """The part of a `Model` that its scale depends on."""

    @property
    def extractor(self) -> FeatureExtractor:
        """What measures its tiles."""


_Model = TypeVar("_Model", bound=Grader)


class Source(Enum):
    """What settled a scale."""

    SET = auto()
    PIXEL_SIZES = auto()
    LEARNED = auto()
    ONE_TILE = auto()
    NO_PROFILE = auto()
    FOUND = auto()


@dataclass(frozen=True)
class Scale:
    """How many of an image's pixels make the `side` of one tile of a model with this `spec`."""

    side: int
    source: Source
    spec: InputSpec

    @property
    def factor(self) -> float:
        """The image's magnification as a multiple of the model's."""
        return self.side / self.spec.tile_size

    def __str__(self) -> str:
        size, factor = self.spec.pixel_size, self.factor
        if self.source == Source.PIXEL_SIZES:
            estimate = " (an estimate)" * self.spec.pixel_size_is_estimate
            why = f"from the image's pixel size and the model's {size:.3g} µm{estimate}"
        elif self.source == Source.FOUND:
            pixels = f", which suggests pixels of about {size / factor:.2g} µm" if size else ""
            why = f"found from the image{pixels}"
        else:
            why = {
                Source.SET: "as set by hand",
                Source.LEARNED: "as when the model learned from this image",
                Source.ONE_TILE: "since the image is exactly one tile",
                Source.NO_PROFILE: "since a format 1 model holds nothing to find it by",
            }[self.source]
        digits = 3 if self.source == Source.SET else 2
        return f"Scale: {factor:.{digits}g} × the model's magnification, {why}."

    @property
    def notes(self) -> tuple[str, ...]:
        """The scale in a sentence, unless it is the model's own or follows from exact sizes."""
        if self.source == Source.PIXEL_SIZES:
            return (str(self),) * self.spec.pixel_size_is_estimate
        return (str(self),) * (self.factor != 1 or self.source == Source.SET)


def at_scale(model: _Model, scale: float | None) -> _Model:
    """`model`, taking every image to be magnified `scale` times as much as its training images.

    With None, pixel sizes give the scale, or else it is found from each image.

    Raises
    ------
    InputError
        Unless `scale` is from 0.25 to 16.
    """
    if scale is not None and not 1 / MOST_ENLARGEMENT <= scale <= MOST_REDUCTION:
        raise InputError(
            f"The scale must be from {1 / MOST_ENLARGEMENT} to {MOST_REDUCTION}, not {scale:g}."
        )
    spec = model.extractor.input_spec
    if scale == spec.scale:
        return model
    spec = spec.model_copy(update={"scale": scale and float(scale)})
    return replace(cast(Any, model), extractor=FeatureExtractor(model.extractor.recipe, spec))


def find_scale(
    model: Grader,
    cube: Cube,
    cache: FeatureCache | None = None,
    progress: Progress = no_progress,
) -> Scale:
    """The scale at which `model` grades `cube`. It depends on those two alone.

    Parameters
    ----------
    model : Model
    cube : Cube
    cache : FeatureCache, optional
        Keeps the tissue mask and the tiles that are tried, which grading can then use.
    progress : Progress, optional

    Raises
    ------
    InputError
        If the cube does not fit the model, or cannot be read.
    """
    if scale := known_scale(model, cube):
        return scale
    spec, cache = model.extractor.input_spec, cache or FeatureCache()
    if learned := spec.learned_window(cube, cache):
        scale = Scale(learned, Source.LEARNED, spec)
    else:
        scale = Scale(_search(model, cube, cache, progress), Source.FOUND, spec)
    with _LOCK:
        _FOUND.setdefault(model, LRUCache(4096))[cube.key] = scale
    return scale


def grading_notes(model: Grader, cube: Cube, cache: FeatureCache | None = None) -> tuple[str, ...]:
    """How a cube's bands and scale are brought to the model's, as sentences for the user."""
    bands = model_bands(model.extractor.input_spec, cube)
    return (*bands.notes, *find_scale(model, cube, cache).notes)


_FOUND: WeakKeyDictionary[Grader, LRUCache[str, Scale]] = WeakKeyDictionary()
_LOCK = threading.Lock()


def known_scale(model: Grader, cube: Cube) -> Scale | None:
    """What `find_scale` gives, if that takes no reading of pixels."""
    spec = model.extractor.input_spec
    if spec.scale or (spec.pixel_size and cube.pixel_size):
        return Scale(spec.window_size(cube), Source.SET if spec.scale else Source.PIXEL_SIZES, spec)
    if cube.height == cube.width == spec.tile_size:
        return Scale(spec.tile_size, Source.ONE_TILE, spec)
    if not spec.profile:
        return Scale(spec.tile_size, Source.NO_PROFILE, spec)
    with _LOCK:
        return _FOUND[model].get(cube.key) if model in _FOUND else None


class _Trial(NamedTuple):
    """What some tiles say at one scale."""

    misfit: float
    """Their log squared distance from the profile, and more for each of the `octaves`."""
    octaves: float
    """From `Profile.octaves`; NaN for a model without a pyramid."""


def _search(model: Grader, cube: Cube, cache: FeatureCache, progress: Progress) -> int:
    """The side of the best window: go from the model's own, the way that the tiles point."""
    own, room = model.extractor.input_spec.tile_size, min(cube.height, cube.width)
    sides = sorted({min(round(own * scale), room) for scale in SEARCHED})
    if room < own:  # the model's own tile would be mirrored out
        sides.append(own)
    textures, pyramids = _texture_columns(model)
    if not textures:  # colour alone says nothing of the scale
        return own
    tissue, image = find_tissue(cube, cache, progress), ImageRef.of(cube)
    profile = _profile(model)
    count = cube.height * cube.width // (own**2 * _TILES_PER_PROBE)
    count = min(max(count, _FEWEST_PROBES), _MOST_PROBES)

    @remembered
    def trial(place: int) -> _Trial:
        progress(FINDING_SCALE, 0, 1)
        grid = Grid(cube.height, cube.width, sides[place])
        if not len(full := np.flatnonzero(tissue.coverage_of(grid) == Coverage.FULL)):
            return _Trial(np.inf, 0)
        cells = np.unique(full[((np.arange(count) + 0.5) * len(full) / count).astype(int)])
        windows = {image: dict(enumerate(map(grid.window, cells)))}
        rows = extract(model.extractor.with_window(cube, grid.size), windows, cache, mapper=map)
        misfit = np.log([profile.distances(rows, some) + _FLOOR for some in textures]).mean()
        if not pyramids:
            return _Trial(misfit, np.nan)
        octaves = float(np.mean([profile.octaves(rows, pyramid) for pyramid in pyramids]))
        return _Trial(misfit + _MISFIT_PER_OCTAVE * abs(octaves), octaves)

    def leads_on(place: int, step: int) -> bool:
        if not 0 <= place + step < len(sides):
            return False
        if not pyramids:
            return trial(place + step).misfit < trial(place).misfit
        least = _OCTAVES_TO_START if place == start else _OCTAVES_TO_GO_ON
        return step * trial(place).octaves > least

    tried = [start := sides.index(own)]
    if trial(start).misfit == np.inf:
        return own
    for step in 1, -1:
        place = start
        while leads_on(place, step):
            tried.append(place := place + step)
    best = min(tried, key=lambda place: trial(place).misfit)
    least = _LEAST_GAIN if abs(best - start) > 1 else _LEAST_GAIN_NEARBY
    return sides[best] if trial(best).misfit < trial(start).misfit - least else own


@cached(WeakKeyDictionary(), key=lambda model: model, lock=threading.Lock())
def _texture_columns(model: Grader) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """The columns of each member that sees texture, and each MMLBP pyramid's by level.

    The first leave out the finest level, which shows the scanner's sharpness more than the scale.
    """
    is_finest = np.array(["at 1 px" in name for name in model.extractor.names])
    textures, pyramids = [], []
    for name, plan in zip(model.extractor.members, model.extractor.plans, strict=True):
        columns, finest = plan.columns, is_finest[plan.columns]
        if not name.startswith("Spectrum"):
            textures.append(columns if finest.all() else columns[~finest])
        if name.startswith("MMLBP") and 0 < 3 * finest.sum() <= len(columns):
            pyramids.append(columns.reshape(-1, finest.sum()))
    return textures, pyramids


@cached(WeakKeyDictionary(), key=lambda model: model, lock=threading.Lock())
def _profile(model: Grader) -> Profile:
    return Profile.decoded(model.extractor.input_spec.profile, len(model.extractor.names))
