import numpy as np
import pytest
import shapely

from napari_mmlbp.core.classes import CLASS_SETS
from napari_mmlbp.core.errors import InputError
from napari_mmlbp.samples.phantoms import WHITE, phantom

SHAPE = (256, 512)


@pytest.mark.parametrize("organ", ["colorectal", "prostate"])
def test_regions_name_every_grade_and_lie_on_the_tissue(organ):
    made = phantom(organ, 3, SHAPE)
    assert list(made.regions) == [each.name for each in CLASS_SETS[organ.title()]]
    assert made.cube.data.shape == (16, *SHAPE)
    assert made.cube.wavelengths.tolist() == list(range(500, 651, 10))
    tissue = shapely.union_all(list(made.regions.values()))
    assert tissue.area == pytest.approx(sum(r.area for r in made.regions.values()), rel=1e-3)
    y, x = np.indices(SHAPE)
    green = made.cube.data[3] / WHITE
    glass = ~shapely.contains_xy(tissue.buffer(5), x, y)
    assert glass.mean() > 0.05
    assert green[glass].min() > 0.95
    assert green[shapely.contains_xy(tissue, x, y)].mean() < 0.6


def test_absorbance_is_a_mixture_of_two_stains():
    counts = phantom("prostate", 0, SHAPE).cube.data.reshape(16, -1)[:, ::37]
    strengths = np.linalg.svd(-np.log(counts.clip(1) / WHITE), compute_uv=False)
    assert strengths[1] > 10 * strengths[2]


def test_the_seed_decides_everything():
    first, again, other = (phantom("colorectal", seed, (96, 160)).cube.data for seed in (1, 1, 2))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


def test_an_unknown_organ_is_refused():
    with pytest.raises(InputError, match="colorectal or prostate"):
        phantom("liver")
