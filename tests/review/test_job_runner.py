import threading

import pytest

from napari_mmlbp.core.errors import InputError
from napari_mmlbp.review.job_runner import JobRunner


def test_only_the_latest_job_of_a_name_is_heard_and_on_our_thread():
    jobs, heard, gate = JobRunner(), [], threading.Event()
    for answer in range(3):
        jobs.start(
            "same",
            lambda _, answer=answer: gate.wait() and answer,
            lambda answer: heard.append((answer, threading.current_thread())),
        )
    gate.set()
    jobs.finish()
    assert heard == [(2, threading.current_thread())]


def test_cancel_stops_a_shown_job_and_spares_a_quiet_one():
    jobs, heard, gate = JobRunner(), [], threading.Event()

    def endless(progress):
        while True:
            progress("Counting", 1, 2)

    jobs.start("endless", endless, heard.append)
    jobs.start("quiet", lambda _: gate.wait(), heard.append, quiet=True)
    assert jobs.current.name == "endless"
    jobs.cancel()
    gate.set()
    jobs.finish()
    assert (heard, jobs.current) == ([True], None)


@pytest.mark.parametrize(
    ("error", "words"),
    [
        (InputError("Too few tiles."), "Too few tiles."),
        (OSError(28, "No space left", "a.mmlbp"), "a.mmlbp: No space left."),
        (RuntimeError("odd"), "Something went wrong (RuntimeError: odd). Your labels are saved."),
    ],
)
def test_errors_in_a_job_or_its_sequel_come_back_in_plain_words(error, words):
    def fail(_):
        raise error

    jobs, heard = JobRunner(), []
    jobs.failed.connect(heard.append)
    jobs.start("work", fail)
    jobs.start("sequel", lambda _: None, fail)
    jobs.finish()
    assert heard == [words, words]


def test_what_a_job_yields_arrives_in_order_until_it_is_cancelled():
    jobs, heard = JobRunner(), []

    def hear(value):
        heard.append(value)
        if value == 2:
            jobs.cancel("counting")

    jobs.start("counting", lambda _: iter(range(1000)), heard.append, each=hear)
    jobs.finish()
    assert heard == [0, 1, 2]


def test_a_job_that_can_wait_pauses_for_an_urgent_one(monkeypatch):
    monkeypatch.setattr("napari_mmlbp.review.job_runner._HEAD_START", 60)
    jobs, order, has_run = JobRunner(), [], threading.Event()
    jobs.start("urgent", lambda _: (has_run.wait(0.3), order.append("urgent")), urgent=True)
    jobs.start("other", lambda _: (order.append("other"), has_run.set()), can_wait=True)
    jobs.finish()
    assert order == ["urgent", "other"]
