from itertools import combinations

import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter

from napari_mmlbp.core.cube import Cube
from napari_mmlbp.core.errors import InputError
from napari_mmlbp.core.grid import Box
from napari_mmlbp.spectra.mdi import SharedInformation, select_bands, variance_kept

NM = np.arange(380, 781, 10)


def entropy(samples):
    if not len(samples):
        return 0.0
    p = np.unique(samples, axis=1, return_counts=True)[1] / samples.shape[1]
    return -(p * np.log2(p)).sum()


def literal_theta(samples, bands):
    joint = entropy(samples[list(bands)])
    given_the_rest = [joint - entropy(samples[[b for b in bands if b != a]]) for a in bands]
    return joint - sum(given_the_rest)


def dependent_samples(seed, bands, levels=4, pixels=300):
    random = np.random.default_rng(seed)
    mixed = random.random((bands, 3)) @ random.random((3, pixels))
    return (mixed / mixed.max() * levels).clip(0, levels - 1).astype(np.uint8)


def unexplained(data, chosen, targets):
    pixels = data.reshape(len(data), -1)[:, ::7].astype(float)
    pixels -= pixels.mean(axis=1, keepdims=True)
    _, residual, *_ = np.linalg.lstsq(pixels[chosen].T, pixels[targets].T)
    return residual.sum() / (pixels[targets] ** 2).sum()


def three_stains(size=200, seed=0):
    """Nine bands: three independent smooth pictures, each seen three times through noise."""
    random = np.random.default_rng(seed)
    stains = gaussian_filter(random.normal(size=(3, size, size)), (0, 2, 2))
    return np.repeat(stains, 3, axis=0) + random.normal(0, 0.005, (9, size, size))


@pytest.fixture(scope="module")
def bladder(shared):
    return tifffile.imread(shared / "data/bladder/bladder.ome.tif")


def test_theta_by_hand():
    a, b = np.array([0, 0, 1, 1]), np.array([0, 1, 0, 1])
    information = SharedInformation(np.array([a, b, a ^ b, a]))
    assert information.theta([0, 1]) == pytest.approx(0)
    assert information.theta([0, 3]) == pytest.approx(1)
    assert information.theta([0, 1, 2]) == pytest.approx(2)


@given(st.integers(0, 99), st.integers(1, 6), st.sampled_from([2, 8, 64]))
def test_theta_matches_its_definition(seed, count, levels):
    samples = dependent_samples(seed, 6, levels)
    bands = list(np.random.default_rng(seed).permutation(6)[:count])
    assert SharedInformation(samples).theta(bands) == pytest.approx(
        literal_theta(samples, bands), abs=1e-9
    )


@pytest.mark.parametrize("seed", range(4))
def test_each_step_is_the_best_of_an_exhaustive_one(seed):
    samples = dependent_samples(seed, 7)
    found = SharedInformation(samples).search(4)
    best = min(combinations(range(7), 2), key=lambda pair: literal_theta(samples, pair))
    assert tuple(found[:2]) == best
    for size in (2, 3):
        sets = [[*found[:size], band] for band in range(7) if band not in found[:size]]
        assert found[: size + 1] == min(sets, key=lambda bands: literal_theta(samples, bands))


def test_search_finds_the_exhaustive_best_set_where_sources_are_independent():
    random = np.random.default_rng(0)
    sources = np.repeat(random.integers(0, 4, (3, 2000)), 2, axis=0)
    samples = (sources + (random.random(sources.shape) < 0.1)).astype(np.uint8)
    least = min(literal_theta(samples, bands) for bands in combinations(range(6), 3))
    found = SharedInformation(samples).search(3)
    assert sorted(band // 2 for band in found) == [0, 1, 2]
    assert literal_theta(samples, found) == pytest.approx(least, abs=0.02)


def test_a_longer_choice_begins_with_the_shorter_one():
    cube = Cube(three_stains())
    short, long = select_bands(cube, 3, ahead=2), select_bands(cube, 5)
    assert (short.order, short.kept) == (long.order[:3], long.kept)


def test_variance_kept_is_least_squares():
    data = three_stains(70)
    kept = variance_kept(np.cov(data.reshape(9, -1)[:, ::7]), [4, 0, 1])
    expected = [1 - unexplained(data, [4, 0, 1][:n], range(9)) for n in (1, 2, 3)]
    np.testing.assert_allclose(kept, expected)


@pytest.mark.parametrize("guard", [True, False])
def test_one_band_of_each_stain_is_chosen(guard):
    choice = select_bands(Cube(three_stains()), 3, guard=guard)
    assert [band // 3 for band in choice.indices] == [0, 1, 2]
    assert choice.kept[-1] > 0.99


def test_regions_decide_what_is_looked_at():
    data = three_stains()
    data[4, :, :100] = 0
    left, right = Box(0, 0, 200, 100), Box(-5, 100, 500, 500)
    assert list(select_bands(Cube(data), 3, [[left]]).rejected) == [4]
    assert select_bands(Cube(data), 3, [[right]]).rejected == {}


def test_missing_pixels_and_marked_bands_are_left_out():
    data = three_stains()
    data[:, :60] = -9999
    choice = select_bands([Cube(data, nodata=-9999), Cube(three_stains(seed=1), bad_bands=(0,))], 3)
    assert [band // 3 for band in choice.indices] == [0, 1, 2]
    assert list(choice.rejected) == [0]


def test_pixels_read_do_not_grow_with_the_area():
    class Counting:
        dtype = np.dtype(float)

        def __init__(self, side):
            self.shape, self.read = (9, side, side), 0

        def __getitem__(self, key):
            self.read += (key[1].stop - key[1].start) * (key[2].stop - key[2].start)
            return three_stains(key[1].stop - key[1].start, key[1].start)

    small, huge = Counting(500), Counting(100_000)
    for pixels in (small, huge):
        select_bands(Cube(pixels), 3)
    assert 0 < huge.read == small.read


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (([Cube(three_stains(20))], 10), "cannot choose 10 of its 9"),
        (([Cube(three_stains(20))], 0), "cannot choose 0"),
        (([Cube(three_stains(20)), Cube(three_stains(20)[:4])], 2), "differ"),
        (([Cube(three_stains(20), bad_bands=(1, 2))], 8), "only 7"),
        (([Cube(np.full((4, 20, 20), np.nan))], 2), "too few pixels"),
        (([Cube(three_stains(20))], 2, [[]]), "hold no pixels"),
        (([], 2), "no image"),
    ],
)
def test_refusals(arguments, cause):
    with pytest.raises(InputError, match=cause):
        select_bands(*arguments)


def spoilt(data, random):
    data = data.copy()
    data[8], data[15] = 0, 65535
    data[20] = random.integers(0, 10_000, data[0].shape)
    data[27] = np.minimum(data[27] * 1.3, 10_000)
    return data


VARIANTS = {
    "whole": lambda data, random: data,
    "stroma": lambda data, random: data[:, 300:600, :300],
    "urothelium": lambda data, random: data[:, 200:400, 450:700],
    "mostly glass": lambda data, random: data[:, 160:470, 680:],
    "sharp": lambda data, random: data[:, ::6, ::6],
    "sensor noise": lambda data, random: data[:, :400, :500] + random.normal(0, 50, (41, 400, 500)),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_five_bands_of_real_tissue_reproduce_the_rest(bladder, variant):
    data = VARIANTS[variant](bladder, np.random.default_rng(0))
    chosen = select_bands(Cube(data, NM), 5).indices
    assert all(380 < nm <= 720 for nm in NM[chosen])
    assert unexplained(data, chosen, range(4, 34)) <= 0.015


def test_spoilt_bands_are_named_and_avoided(bladder):
    choice = select_bands(Cube(spoilt(bladder, np.random.default_rng(0)), NM), 5)
    reasons = [choice.rejected[band].split(":")[0] for band in (8, 15, 20, 27)]
    assert reasons == ["dead", "saturated", "too noisy", "saturated"]
    assert unexplained(bladder, choice.indices, range(4, 34)) <= 0.015


def test_the_bare_criterion_prefers_noise(bladder):
    chosen = select_bands(Cube(bladder, NM), 5, screen=False, guard=False).indices
    assert {380, 780} <= set(NM[chosen])


def test_cubes_with_their_stains_in_another_order_share_no_choice():
    values, names = np.random.default_rng(0).random((3, 30, 30)), ("DAPI", "CD3", "Ki67")
    with pytest.raises(InputError, match="one choice cannot serve both"):
        select_bands([Cube(values, band_names=names), Cube(values, band_names=names[::-1])], 2)
