"""Painting synthetic tissue: how much haematoxylin and eosin lies in each pixel."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from napari_mmlbp.samples.anatomy import Nuclei, Pattern
from napari_mmlbp.samples.canvas import Canvas, blur, ramp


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
