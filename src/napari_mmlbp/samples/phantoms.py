"""Synthetic H&E biopsies with known grades, for trying the product. They prove no accuracy.

A `Pattern` says how a grade is built, `paint` turns patterns into amounts of haematoxylin and
eosin, and `phantom` photographs those in 16 bands. Lengths are pixels; a `Span` is (least, most).
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import shapely
from PIL import Image, ImageDraw
from scipy import ndimage

from napari_mmlbp.core.cube import Cube
from napari_mmlbp.core.errors import InputError
from napari_mmlbp.spectra.stains import EOSIN, HAEMATOXYLIN, Stains

Span = tuple[float, float]

WAVELENGTHS = np.arange(500.0, 651.0, 10.0)
PIXEL_SIZE = 1.0
WHITE = 4000
"""The counts of bare glass, as from a 12-bit camera."""


class Canvas:
    """A seeded source of `(y, x)` float32 fields of one shape."""

    def __init__(self, shape: tuple[int, int], random: np.random.Generator) -> None:
        self.shape, self.random = shape, random

    def noise(self, grain: float) -> np.ndarray:
        """Smooth noise of about unit spread, with features `grain` pixels wide."""
        coarse = [int(side / grain) + 2 for side in self.shape]
        picture = Image.fromarray(self.random.standard_normal(coarse, np.float32))
        return 1.2 * np.asarray(picture.resize(self.shape[::-1], Image.Resampling.BICUBIC))

    def scatter(self, where: np.ndarray, spacing: float) -> tuple[np.ndarray, np.ndarray]:
        """Rows and columns of random pixels in the mask `where`, about `spacing` apart or more."""
        pixels = np.flatnonzero(where)
        tries = self.random.choice(pixels, min(len(pixels), int(9 * len(pixels) / spacing**2)))
        reach = int(spacing)
        disc = np.hypot(*np.ogrid[-reach : reach + 1, -reach : reach + 1]) < spacing
        taken = np.zeros(np.add(self.shape, 2 * reach), bool)
        kept = []
        for pixel in tries.tolist():
            y, x = divmod(pixel, self.shape[1])
            if not taken[y + reach, x + reach]:
                taken[y : y + 2 * reach + 1, x : x + 2 * reach + 1] |= disc
                kept.append(pixel)
        return np.divmod(np.array(kept, int), self.shape[1])

    def ellipses(
        self,
        centres: tuple[np.ndarray, np.ndarray],
        angle: np.ndarray,
        length: float,
        width: float,
        spread: float,
    ) -> tuple[np.ndarray, np.ndarray]:
        """How much each pixel is covered (0 to 1), and a brightness that differs by ellipse."""
        count = len(angle)
        size = np.exp(self.random.normal(0, spread, (2, count, 1)).clip(-0.4, 0.4))
        reach = int(length * 1.5) + 1
        dy, dx = np.mgrid[-reach : reach + 1, -reach : reach + 1].reshape(2, 1, -1)
        y, x = (d + self.random.uniform(-0.5, 0.5, (count, 1)) for d in (dy, dx))
        sin, cos = np.sin(angle)[:, None], np.cos(angle)[:, None]
        radius = np.hypot(
            (y * sin + x * cos) / (length * size[0]), (y * cos - x * sin) / (width * size[1])
        )
        which, offset = np.nonzero(radius < 1 + 0.5 / width)
        rows = (centres[0][which] + dy[0, offset]).clip(0, self.shape[0] - 1)
        columns = (centres[1][which] + dx[0, offset]).clip(0, self.shape[1] - 1)
        inside = ((1 - radius[which, offset]) * width + 0.5).clip(0, 1).astype(np.float32)
        cover, tone = np.zeros((2, *self.shape), np.float32)
        np.maximum.at(cover, (rows, columns), inside)
        np.add.at(tone, (rows, columns), inside * self.random.uniform(0.65, 1.25, count)[which])
        return cover, tone

    def fibres(self, angle: np.ndarray) -> np.ndarray:
        """Light and dark strands of unit spread that run along the direction field `angle`."""
        count = angle.size // 45
        y, x = self.random.uniform(0, 1, (2, count)) * np.array(self.shape)[:, None]
        weight = self.random.standard_normal(count)
        sin, cos = np.sin(angle).ravel(), np.cos(angle).ravel()
        dy, dx = self.random.standard_normal((2, count))
        visited = []
        for _ in range(44):
            pixel = y.astype(int) % self.shape[0] * self.shape[1] + x.astype(int) % self.shape[1]
            visited.append(pixel)
            onward = np.sign(dy * sin[pixel] + dx * cos[pixel])
            dy, dx = onward * sin[pixel], onward * cos[pixel]
            y, x = y + dy, x + dx
        ink = np.bincount(np.concatenate(visited), np.tile(weight, len(visited)), angle.size)
        strands = blur(ink.reshape(self.shape), 0.8)
        return strands / strands.std()


def blur(field: np.ndarray, sigma: float) -> np.ndarray:
    """A float32 Gaussian blur of a `(y, x)` field, with `sigma` in pixels."""
    return ndimage.gaussian_filter(field.astype(np.float32), sigma, truncate=2.5)


def ramp(field: np.ndarray, width: float = 1.0) -> np.ndarray:
    """0 where `field` is negative and 1 where positive, with a soft edge."""
    return np.clip(field / width + 0.5, 0, 1)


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


def paint(canvas: Canvas, zones: np.ndarray, patterns: Sequence[Pattern]) -> np.ndarray:
    """The `(2, y, x)` stains, where `zones` is 1 + an index into `patterns`, or 0 for glass."""
    glands = _place_glands(canvas, zones, patterns)
    section = _Section(canvas, glands > 0, zones > 0)
    section.paint_stroma()
    for zone, pattern in enumerate(patterns, 1):
        section.add_lymphocytes(zones == zone, pattern.lymphocytes)
        if pattern.radius:
            section.paint_glands(glands == zone, pattern)
    section.stains *= np.maximum(ramp(blur(zones > 0, 2) - 0.6 + 0.1 * section.mottle, 0.3), 0)
    return np.stack([blur(stain.clip(0), 0.55) for stain in section.stains])


def _place_glands(canvas: Canvas, zones: np.ndarray, patterns: Sequence[Pattern]) -> np.ndarray:
    """Each gland pixel's zone. Glands that meet flatten against each other."""
    random = canvas.random
    inland = ndimage.distance_transform_cdt(np.pad(zones > 0, 1))[1:-1, 1:-1]
    y, x = np.indices(canvas.shape, np.float32)
    y, x = y + 3 * canvas.noise(45), x + 3 * canvas.noise(45)
    grain, wobble = 0.9 * canvas.noise(400), canvas.noise(24)
    first, second = np.full((2, *canvas.shape), -99, np.float32)
    owner = np.zeros_like(zones)
    placed = np.empty((0, 3))
    for zone, pattern in enumerate(patterns, 1):
        if not pattern.radius:
            continue
        least, most = pattern.radius
        sites = canvas.scatter((zones == zone) & (inland > 0.8 * least), least / 2)
        for row, column in zip(*sites, strict=True):
            radius = random.uniform(least, most)
            apart = np.hypot(placed[:, 0] - row, placed[:, 1] - column)
            if (apart < 0.9 * pattern.packing * (placed[:, 2] + radius)).any():
                continue
            placed = np.vstack([placed, (row, column, radius)])
            stretch = np.sqrt(random.uniform(1, pattern.elongation))
            reach = int(1.5 * radius * stretch + pattern.gap)
            near = np.s_[max(row - reach, 0) : row + reach, max(column - reach, 0) : column + reach]
            turn = np.exp(1j * (grain[row, column] + random.normal(0, 0.4)))
            offset = (x[near] - column + 1j * (y[near] - row)) * turn
            depth = radius * (1 + pattern.lobes * wobble[near])
            depth -= np.hypot(offset.real / stretch, offset.imag * stretch)
            owner[near][depth > first[near]] = zone
            second[near] = np.maximum(second[near], np.minimum(first[near], depth))
            first[near] = np.maximum(first[near], depth)
    gap = np.array([0, *(pattern.gap for pattern in patterns)], np.float32)[owner]
    inside = (first > 0) & (first - second > gap) & (inland > 9)
    return owner * (blur(inside, 3) > 0.62) * inside


class _Section:
    """The stains so far, and the geometry of the glands that everything is arranged around."""

    def __init__(self, canvas: Canvas, glands: np.ndarray, tissue: np.ndarray) -> None:
        self.canvas = canvas
        self.stains = np.zeros((2, *canvas.shape), np.float32)
        self.stroma = tissue & ~ndimage.binary_dilation(glands, iterations=2)
        depth, edge = ndimage.distance_transform_edt(glands, return_indices=True)
        self.depth = blur(depth, 1.2)
        self.inward = np.arctan2(*np.gradient(self.depth))
        self.columns = blur(canvas.noise(2.2)[tuple(edge)], 0.6)
        self.folds = blur(canvas.noise(11)[tuple(edge)], 2)
        self.halo = blur(glands | ~tissue, 7)
        self.mottle, self.chromatin = canvas.noise(5), canvas.noise(1.6)

    def cover(
        self, amount: np.ndarray, haematoxylin: np.ndarray | float, eosin: np.ndarray | float
    ) -> None:
        """Replace the share `amount` of each pixel's stains."""
        for stain, new in zip(self.stains, (haematoxylin, eosin), strict=True):
            stain += amount * (new - stain)

    def paint_stroma(self) -> None:
        """Wavy collagen that sweeps around the glands, with spindle cells and red blood cells."""
        canvas = self.canvas
        dy, dx = np.gradient(self.halo)
        # Directions have no sign, so they are averaged as doubled angles.
        drift = np.exp(2j * (0.9 * canvas.noise(220) + 0.33 * canvas.noise(11)))
        flow = np.angle(drift - 9000 * (dx + 1j * dy) ** 2) / 2
        fibres = canvas.fibres(flow)
        density = 0.55 * fibres + 0.3 * canvas.noise(50) + 0.15 * self.mottle
        collagen = ramp(density + 0.75, 0.9)
        self.stains[0] = collagen * (0.1 + 0.015 * self.chromatin)
        self.stains[1] = 0.05 + collagen * (0.56 + 0.2 * density + 0.04 * self.chromatin)
        spindles = canvas.scatter(self.stroma, 17)
        self.add_nuclei(spindles, flow[spindles], Nuclei((0, 0), 0, 5, 1.25, 0.95, 0.25))
        vessels = self.stroma * (canvas.noise(17) - 3 * self.halo)
        self.cover(ramp(vessels - 2.0, 0.1), 0.25, 0.8)
        self.cover(ramp(vessels - 2.2, 0.1), 0, 0.06)
        blood = canvas.scatter(vessels > 2.3, 4)
        self.cover(canvas.ellipses(blood, flow[blood], 2.3, 1.9, 0.1)[0], 0.02, 1.7)

    def add_lymphocytes(self, zone: np.ndarray, spacing: float) -> None:
        cells = self.canvas.scatter(zone & self.stroma & (self.mottle > -0.4), spacing)
        self.add_nuclei(cells, self.folds[cells], Nuclei((0, 0), 0, 2.3, 1.9, 1.35, 0.3))

    def paint_glands(self, glands: np.ndarray, pattern: Pattern) -> None:
        canvas = self.canvas
        to_lumen = pattern.wall * (1 + pattern.tufts * self.folds) - self.depth
        if pattern.sieve:
            holes = 9 * (1.25 - canvas.noise(17)) + (12 - self.depth).clip(0)
            to_lumen = np.minimum(to_lumen, holes)
        gland = blur(glands, 0.7)
        texture = 1 + 0.17 * self.columns + 0.1 * self.mottle + 0.09 * self.chromatin
        border = 0.25 * np.exp(-(to_lumen**2) / 6) + 0.3 * np.exp(-(self.depth**2) / 4)
        self.cover(gland, pattern.cytoplasm[0] * texture, pattern.cytoplasm[1] * texture + border)
        if pattern.goblets:
            cells = canvas.scatter(glands & (abs(self.depth - 0.62 * pattern.wall) < 2), 7.2)
            mucin, _ = canvas.ellipses(cells, self.inward[cells], 6.6, 3.1, 0.15)
            self.cover(0.9 * mucin * gland, 0.07 * texture, 0.07 * texture)
        secretion = ramp(-to_lumen - 5 + 2 * self.mottle, 3) * ramp(canvas.noise(60) - 0.3, 0.5)
        self.cover(gland * ramp(-to_lumen, 1.5), 0.04 * secretion, 0.25 * secretion * texture)
        for nuclei in pattern.nuclei:
            layer = (self.depth >= nuclei.depth[0]) & (self.depth <= nuclei.depth[1])
            cells = canvas.scatter(glands & layer & (to_lumen > 4), nuclei.spacing)
            self.add_nuclei(cells, self.inward[cells] + nuclei.turn, nuclei)

    def add_nuclei(
        self, cells: tuple[np.ndarray, np.ndarray], angle: np.ndarray, kind: Nuclei
    ) -> None:
        """Nuclei with grainy chromatin; large ones are paler inside than at their membrane."""
        angle = angle + self.canvas.random.normal(0, kind.disorder, len(angle))
        spread = 0.08 + 0.22 * kind.disorder
        cover, tone = self.canvas.ellipses(cells, angle, kind.length, kind.width, spread)
        if kind.width > 2.1:
            tone *= 1.35 - 0.6 * ndimage.minimum_filter(cover, 3)
        self.stains[0] *= 1 - 0.5 * cover
        self.stains[1] += cover * (0.6 - self.stains[1])
        self.stains[0] += kind.stain * tone.clip(0, 1.5) * (0.85 + 0.16 * self.chromatin)


@dataclass(frozen=True, eq=False)
class Phantom:
    """A synthetic cube with where each grade lies in it, and what it was stained with."""

    name: str
    cube: Cube
    regions: dict[str, shapely.Geometry]
    """By class, in rising severity: (x, y) pixels from the image's top-left corner."""
    amounts: np.ndarray
    """`(2, y, x)`: haematoxylin and eosin, as the absorbance (log10) at each one's peak."""
    stains: Stains
    """Their spectra."""


def phantom(
    organ: str = "colorectal", seed: int = 0, shape: tuple[int, int] = (768, 1152)
) -> Phantom:
    """Make a synthetic 16-band uint16 biopsy that holds all the grades of an organ.

    Parameters
    ----------
    organ : {"colorectal", "prostate"}
    seed : int
        Decides the layout and, as between laboratories, the strength and hue of the stains.
    shape : (int, int)
        Height and width in pixels.

    Raises
    ------
    InputError
        For any other organ.
    """
    if organ not in ORGANS:
        raise InputError(f"There is no synthetic '{organ}' sample; choose {' or '.join(ORGANS)}.")
    random = np.random.default_rng([seed, list(ORGANS).index(organ)])
    regions = dict(zip(ORGANS[organ], _lay_out(shape, len(ORGANS[organ]), random), strict=True))
    zones = Image.new("L", shape[::-1])
    for zone, region in enumerate(regions.values(), 1):
        for part in shapely.get_parts(region):
            ImageDraw.Draw(zones).polygon(list(part.exterior.coords), fill=zone)
    stains = paint(Canvas(shape, random), np.asarray(zones), list(ORGANS[organ].values()))
    spectra = _spectra(random)
    cube = Cube(_photograph(stains, spectra, random), WAVELENGTHS, PIXEL_SIZE)
    peaks = spectra.max(axis=0)
    amounts = stains * (peaks / np.log(10)).astype(np.float32)[:, None, None]
    known = Stains((HAEMATOXYLIN, EOSIN), (spectra / peaks).T, tuple(WAVELENGTHS))
    return Phantom(f"synthetic-{organ}-{seed}", cube, regions, amounts, known)


def _lay_out(
    shape: tuple[int, int], count: int, random: np.random.Generator
) -> list[shapely.Geometry]:
    """A piece of tissue with glass around it, cut into `count` wavy strips in random order."""
    height, width = shape
    turn = np.linspace(0, 2 * np.pi, 240, endpoint=False)

    def wave(harmonics: range) -> np.ndarray:
        return np.sum([np.sin(k * turn + random.uniform(0, 7)) / k for k in harmonics], axis=0)

    radius = (np.cos(turn) ** 4 + np.sin(turn) ** 4) ** -0.25 * (0.46 + 0.05 * wave(range(2, 14)))
    outline = np.c_[width * (0.5 + radius * np.cos(turn)), height * (0.5 + radius * np.sin(turn))]
    rest = shapely.Polygon(outline).intersection(shapely.box(0, 0, width, height))
    strips = []
    for cut in range(1, count):
        x = width * (0.04 + 0.92 * cut / count + 0.035 * wave(range(1, 5)))
        left = shapely.Polygon([(-1, -1), *np.c_[x, np.linspace(-1, height, 240)], (-1, height)])
        strips.append(rest.intersection(left))
        rest = rest.difference(left)
    strips.append(rest)
    return [shapely.set_precision(strips[index], 0.25) for index in random.permutation(count)]


def _spectra(random: np.random.Generator) -> np.ndarray:
    """`(band, 2)`: what a unit of haematoxylin and of eosin absorbs, as a natural logarithm."""

    def peak(centre: float, width: float) -> np.ndarray:
        return np.exp(-0.5 * ((WAVELENGTHS - centre) / width) ** 2)

    shift = random.normal(0, (4, 1.5))
    haematoxylin = 1.9 * peak(580 + shift[0], 78)
    eosin = 1.6 * peak(533 + shift[1], 15) + 0.75 * peak(505, 22) + 0.12 * peak(560, 60)
    return np.c_[haematoxylin, eosin] * random.uniform(0.85, 1.15, 2)


def _photograph(stains: np.ndarray, spectra: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Camera counts by the Beer-Lambert law, with shot noise."""
    counts = np.empty((len(WAVELENGTHS), *stains.shape[1:]), np.uint16)
    for band, (h, e) in enumerate(spectra.astype(np.float32)):
        light = WHITE * np.exp(-h * stains[0] - e * stains[1])
        light += 0.3 * np.sqrt(light) * random.standard_normal(light.shape, np.float32)
        counts[band] = light.clip(0, 4095)
    return counts
