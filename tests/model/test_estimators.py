import numpy as np
from sklearn.model_selection import GroupKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks
from sklearn.utils.validation import validate_data
from tissues import WAVELENGTHS, tile_set

from napari_mmlbp import StackClassifier, TextureFeatures


class RowsAsTiles(TextureFeatures):
    """The checks only ever offer short rows, so each is repeated until it fills a tile."""

    def _tiles(self, X, reset):
        return np.array(
            [np.resize(row, (1, 32, 32)) for row in validate_data(self, X, reset=reset)]
        )

    def __sklearn_tags__(self):
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = True
        return tags


@parametrize_with_checks([StackClassifier(), StackClassifier(learner="ica"), RowsAsTiles()])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_a_pipeline_grades_tiles_with_the_recipes_members():
    tiles = tile_set().tiles
    pixels = np.array([tile.image.open().data for tile in tiles])
    labels, cases = [tile.label for tile in tiles], [tile.case for tile in tiles]
    features = TextureFeatures(wavelengths=WAVELENGTHS).set_output(transform="pandas")
    pipeline = make_pipeline(features, StackClassifier())
    assert cross_val_score(pipeline, pixels, labels, groups=cases, cv=GroupKFold(2)).min() == 1
    assert len(pipeline.fit(pixels, labels, stackclassifier__groups=cases)[1].stack_.members) == 4
