"""The overlay answers a correction before retraining ends, and never keeps that answer."""

import threading

import numpy as np
import pytest
from reviewing import label_tile, label_top

from napari_mmlbp.learn import training
from napari_mmlbp.review.loop import Loop
from napari_mmlbp.review.state import Review


@pytest.mark.parametrize("cancel", [False, True])
def test_a_forecast_shows_until_training_ends_either_way(project, monkeypatch, cancel):
    project.configure(recipe="default")
    loop = Loop(review := Review(project))
    label_top(project)
    review.jobs.finish()
    model, old = review.model, review.grades.probabilities.copy()

    reached, go_on, train = threading.Event(), threading.Event(), training.train

    def held_up(*arguments, **options):
        reached.set()
        go_on.wait(60)
        return train(*arguments, **options)

    monkeypatch.setattr(training, "train", held_up)
    label_tile(project, 1, 36, "Ca")
    assert reached.wait(60)
    assert review.model is model and review.grades.labels[36] == "Ca"
    assert review.grades.probabilities[45, 1] > old[45, 1]
    if cancel:
        review.jobs.cancel()
    go_on.set()
    review.jobs.finish()
    assert (review.model is model) == cancel and loop.grader.is_complete
    assert np.array_equal(
        review.grades.probabilities, review.model.predict(review.cube).probabilities
    )
    assert cancel or loop.grader.flipped >= 1
    review.close()
