"""Random shapes and textures, from which synthetic tissue is painted."""

import numpy as np
from PIL import Image
from scipy import ndimage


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
    return ndimage.gaussian_filter(field.astype(np.float32), sigma, truncate=2.5)


def ramp(field: np.ndarray, width: float = 1.0) -> np.ndarray:
    """0 where `field` is negative and 1 where positive, with a soft edge."""
    return np.clip(field / width + 0.5, 0, 1)
