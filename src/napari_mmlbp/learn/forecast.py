"""What a few corrections will do to other tiles' grades, long before retraining can say."""

from dataclasses import replace

import numpy as np

from napari_mmlbp.jobs import single_threaded_algebra
from napari_mmlbp.learn.fitting.blend import softmax
from napari_mmlbp.learn.fitting.member import Member, rbf, squared_distances
from napari_mmlbp.learn.fitting.ridge import PENALTY
from napari_mmlbp.learn.fitting.stack import VOTE_SHARPNESS
from napari_mmlbp.learn.grades import Status, Verdicts
from napari_mmlbp.learn.model import Model

_ANCHORS = 96


def can_forecast(model: Model) -> bool:
    return all(item.learner == "ridge" for item in model.extractor.recipe.ingredients)


@single_threaded_algebra()
def forecast(
    model: Model, rows: np.ndarray, said: Verdicts, corrected: np.ndarray, labels: np.ndarray
) -> Verdicts:
    """What `model` said of graded `rows`, once it has learned that `corrected` rows are `labels`.

    Adding a tile to kernel ridge regression adds a function that makes up that tile's error and
    is near zero at every other training tile. Holding it to zero at only the nearest of those
    gives nearly the same function, from a small system.
    """
    scores = np.log(said.votes.astype(float) + 1e-30) / VOTE_SHARPNESS  # but for a constant
    errors = 2 * np.eye(len(model.classes))[labels][:, None] - scores[corrected]
    errors -= errors.mean(axis=2, keepdims=True)
    for index, member in enumerate(model.stack.members):
        scores[:, index] += _shift(member, member.space(rows), corrected, errors[:, index])
    probabilities = model.stack.blend(scores)
    sure = probabilities.max(axis=1) >= model.trust.confident
    status = np.where(sure, Status.OK, Status.UNCERTAIN).astype(np.uint8)
    status[said.status == Status.UNFAMILIAR] = Status.UNFAMILIAR
    votes = softmax(VOTE_SHARPNESS * scores)
    return replace(said, probabilities=probabilities, status=status, votes=votes)


def _shift(
    member: Member, points: np.ndarray, corrected: np.ndarray, errors: np.ndarray
) -> np.ndarray:
    apart = squared_distances(points[corrected], member.support).min(axis=0)
    nearest = np.argsort(apart)[:_ANCHORS]
    nearest = nearest[apart[nearest] > 0]  # a corrected tile's old label no longer holds
    anchors = np.concatenate([points[corrected], member.support[nearest]])
    similarity = rbf(
        squared_distances(np.concatenate([anchors, points]), anchors), float(member.gamma)
    )
    among, towards = np.split(similarity.astype(float) + 1, [len(anchors)])
    wanted = np.pad(errors, [(0, len(nearest)), (0, 0)])
    return towards @ np.linalg.solve(among + PENALTY * np.eye(len(anchors)), wanted)
