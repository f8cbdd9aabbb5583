import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.datasets import make_classification
from sklearn.kernel_ridge import KernelRidge

from napari_mmlbp.model import live_fitting
from napari_mmlbp.model.base_learners import PENALTY, signs
from napari_mmlbp.model.live_fitting import fit_live, steady_rows

X, Y = make_classification(460, 40, n_informative=10, n_classes=3, random_state=0)
X = X.astype(np.float32)
X[7] = X[3]  # two tiles may look exactly alike
FOLDS, COLUMNS = np.arange(len(X)) % 5, np.arange(40)


def fitted(tiles, systems, truth=Y, steady=X[:128]):
    return fit_live(steady, COLUMNS, X[tiles], truth[tiles], FOLDS[tiles], systems)


def test_an_updated_fit_is_kernel_ridge_as_scikit_learn_has_it():
    systems, tiles = {}, np.arange(5, 420)
    fitted(np.arange(400), systems)
    fit = fitted(tiles, systems)
    points, targets = fit.member.support, signs(Y[tiles])
    distances = cdist(points, points, "sqeuclidean")
    kernel, held = np.exp(-fit.member.gamma * distances) + 1, FOLDS[tiles] == 2
    ridge = KernelRidge(alpha=PENALTY, kernel="precomputed")
    np.testing.assert_allclose(fit.member.weights, ridge.fit(kernel, targets).dual_coef_, atol=1e-3)
    ridge.fit(kernel[~held][:, ~held], targets[~held])
    np.testing.assert_allclose(fit.scores[held], ridge.predict(kernel[held][:, ~held]), atol=1e-3)
    nearest = distances[held][:, ~held].min(axis=1)
    np.testing.assert_allclose(fit.log_neighbour_distance[held], np.log(nearest + 1e-6))


@pytest.mark.parametrize("seed", range(3))
def test_any_history_of_labels_gives_the_bits_of_a_fresh_fit(seed, monkeypatch):
    random, systems, sizes = np.random.default_rng(seed), {}, []
    is_labelled, truth = np.arange(len(X)) < 400, Y.copy()
    fitted(np.flatnonzero(is_labelled), systems)
    root = live_fitting.inverse_root
    monkeypatch.setattr(
        live_fitting, "inverse_root", lambda a, b: (sizes.append(len(a)), root(a, b))
    )
    for _ in range(12):
        is_labelled[random.integers(len(X), size=random.integers(4))] ^= True
        is_labelled[random.integers(400, len(X))] = True
        truth[random.integers(len(X))] = random.integers(3)
        sizes.clear()
        updated = fitted(tiles := np.flatnonzero(is_labelled), systems, truth)
        assert sum(sizes) <= 4  # only the new rows were factorised
        fresh = fitted(tiles, {}, truth)
        assert updated.member.weights.tobytes() == fresh.member.weights.tobytes()
        assert updated.scores.tobytes() == fresh.scores.tobytes()
        assert np.array_equal(updated.log_neighbour_distance, fresh.log_neighbour_distance)


def test_another_space_builds_on_nothing_of_the_last():
    systems, tiles = {}, np.arange(400)
    fitted(tiles, systems)
    after, fresh = (fitted(tiles, each, steady=X[1:129]) for each in (systems, {}))
    assert np.array_equal(after.member.weights, fresh.member.weights)


def test_the_steady_rows_do_not_depend_on_order_and_seldom_on_one_more():
    rows = np.random.default_rng(0).random((1100, 70), np.float32)
    usual = steady_rows(rows[:1000])
    assert np.array_equal(usual, steady_rows(rows[:1000][::-1]))
    same = [np.array_equal(usual, steady_rows(np.r_[rows[:1000], [row]])) for row in rows[1000:]]
    assert 0.75 < np.mean(same) < 1
