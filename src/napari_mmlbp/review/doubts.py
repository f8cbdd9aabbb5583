"""The controller's actions that lead the user from one doubtful tile to the next."""

from dataclasses import replace
from functools import partial

from napari_mmlbp.project.versions import Place
from napari_mmlbp.review.actions import action
from napari_mmlbp.review.active_learning import SEARCHING, DoubtQueue, queue_key, rank_tiles
from napari_mmlbp.review.browsing import Browsing
from napari_mmlbp.review.state import Tool


class Doubts(Browsing):
    """The part of `ReviewController` that offers the tiles which `active_learning` ranks."""

    _queue: DoubtQueue

    @action
    def go_to_tile(self, place: Place) -> None:
        """Open a tile's image, inspect the tile and bring it into sight."""

        def arrive() -> None:
            entry = self._refresh().need_cube()[0]
            self.inspect(*place.point(entry.height, entry.width))
            self._arrival = place.box

        if self._project.cubes.get(place.cube) is None:
            self.say("That tile's image is no longer in the project.")
        else:
            self.go_to(place.cube, arrive)

    @action
    def next_doubt(self) -> None:
        """Go to the unlabelled tile whose label would teach the model most."""
        state, model = self._refresh(), self._state.need_model()
        # A key pressed again before the next tile shows must not relabel the one just answered.
        self._set(point=None, region=None, tool=Tool.INSPECT)
        if (key := queue_key(state.project, model)) == self._queue.ranked_for:
            self._offer()
            return

        def done(ranking: tuple[Place, ...]) -> None:
            self._queue = replace(self._queue, ranking=ranking, ranked_for=key)
            self._offer()

        fresh = state.overlap == 1 and state.graded_by == model.id
        known = {state.image_id or 0: state.grades} if state.grades and fresh else {}
        self.jobs.start(
            SEARCHING, partial(rank_tiles, state.project, model, self.cache, known), done
        )

    def _offer(self) -> None:
        queue, place = self._queue, self._queue.next_place(self._refresh().project)
        self._queue = replace(queue, offered=queue.offered | {place} if place else frozenset())
        self._set(offer=place, point=None, region=None)
        if place:
            self.go_to_tile(place)
        elif queue.ranking:
            self.say("No doubtful tile is left. Those that you skipped will come round again.")
        else:
            self.say("No image that still awaits review has tissue that this model can grade.")
