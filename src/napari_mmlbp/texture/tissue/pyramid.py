"""MMLBP histograms of a tile that is halved again and again, in one kernel."""

import numpy as np

from napari_mmlbp.core.jit import kernel
from napari_mmlbp.texture.lbp import code_bits, code_shares
from napari_mmlbp.texture.tissue.filters import halved


@kernel
def pyramid_histograms(bands: np.ndarray, levels: int, radii: np.ndarray) -> np.ndarray:
    """`(level, radius, band, 40)`: `mmlbp_histograms` of float32 bands, and of their halvings.

    It is NaN where that function would refuse the level.
    """
    out = np.full((levels, len(radii), len(bands), 40), np.nan)
    widest = 0
    for radius in radii:
        widest = max(widest, radius)
    for level in range(levels):
        _, height, width = bands.shape
        if min(height, width) <= 2 * widest:
            break
        words = (height * width + 63) // 64
        margin = ((widest + 1) * (width + 1) // 64 + 2) * 64
        flat = np.zeros(len(bands) * words * 64 + 2 * margin, np.float32)
        for band in range(len(bands)):
            source, target = bands[band].ravel(), flat[margin + band * words * 64 :]
            for i in range(len(source)):
                target[i] = source[i]
        riu2, spectral, usable = code_bits(flat, margin, words, width, radii)
        if not usable:
            break
        shares, kept = code_shares(riu2, spectral, height, width, radii).ravel(), out[level].ravel()
        for i in range(len(shares)):
            kept[i] = shares[i]
        bands = halved(bands)
    return out
