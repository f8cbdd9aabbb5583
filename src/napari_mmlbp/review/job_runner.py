"""Work off the interface thread, with progress, cancelling and errors in plain words."""

import logging
import queue
import threading
import time
import uuid
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from psygnal import Signal

from napari_mmlbp.core.errors import InputError
from napari_mmlbp.core.jobs import Cancelled, Progress

Result = TypeVar("Result")

_FIRST_REPORT, _REPORT_EVERY = 0.8, 0.2  # seconds; each report repaints the window
_HEAD_START = 1.0  # seconds for which the jobs that can wait do so for an urgent one
_LOG = logging.getLogger(__name__)


def plain_words(error: BaseException) -> str:
    """What to tell the user about `error`. One that nobody foresaw is logged in full."""
    if isinstance(error, InputError):
        return str(error)
    if isinstance(error, OSError):
        return f"{error.filename or 'A file'}: {error.strerror or error}."
    if isinstance(error, MemoryError):
        return "There is not enough memory for that. Your labels are saved."
    _LOG.error("Unexpected error", exc_info=error)
    return f"Something went wrong ({type(error).__name__}: {error}). Your labels are saved."


@dataclass(eq=False)
class Job:
    """One piece of background work, and how far it has come: `step` of `steps` of its `task`."""

    name: str
    work: Callable[[Progress], Any]
    done: Callable[[Any], object] | None
    failed: Callable[[str], object] | None
    each: Callable[[Any], object] | None
    quiet: bool
    task: str
    urgent_until: float
    can_wait: bool
    lasting: bool
    step: int = 0
    steps: int = 0
    cancelled: bool = False


class JobRunner:
    """Runs jobs on threads, and hands their results to the thread that calls `deliver`.

    Of jobs with one name only the latest counts: it cancels the one before, starts once that has
    stopped, and alone gets its `done` called. A stale answer therefore never shows.

    Each result is handed over within the context `around()`.
    """

    changed = Signal()
    """A job began, advanced or ended."""
    failed = Signal(str)

    def __init__(self, around: Callable[[], AbstractContextManager] = nullcontext) -> None:
        self._around = around
        self.wake: Callable[[], None] = lambda: None
        """Called on any thread when there is something to deliver; a window sets it."""
        self._mail: queue.SimpleQueue[Callable[[], object]] = queue.SimpleQueue()
        self._running: dict[str, Job] = {}
        self._waiting: dict[str, Job] = {}

    def start(
        self,
        name: str,
        work: Callable[[Progress], Result],
        done: Callable[[Result], object] | None = None,
        *,
        failed: Callable[[str], object] | None = None,
        each: Callable[[Any], object] | None = None,
        quiet: bool = False,
        task: str | None = None,
        urgent: bool = False,
        can_wait: bool = False,
        lasting: bool = False,
    ) -> None:
        """Run `work(progress)` on a thread, then `done(result)` or `failed(message)` on ours.

        `task`, or `name`, is shown beside the bar. A `quiet` job has no bar and no Cancel button.
        Without `failed`, the message goes to the panel. With `each`, `work` is a generator, and
        `each` gets every value that it yields, also on our thread. While an `urgent` job is young,
        those that `can_wait` pause when they next report progress. A `lasting` job makes something
        that the user keeps, such as a file or marks: see `check_none_lasting`.
        """
        urgent_until = time.monotonic() + _HEAD_START if urgent else 0
        job = Job(
            name, work, done, failed, each, quiet, task or name, urgent_until, can_wait, lasting
        )
        if name in self._running:
            self._running[name].cancelled = True
            self._waiting[name] = job
        else:
            self._launch(job)
        self.changed.emit()

    def add(
        self, task: str, work: Callable[[Progress], Result], done: Callable[[Result], object]
    ) -> None:
        """`start` lasting work that no later job replaces, such as one import among several."""
        self.start(f"{task} {uuid.uuid4()}", work, done, task=task, lasting=True)

    def cancel(self, name: str | None = None) -> None:
        """Stop the job of that name, or all that show progress."""
        for job in (*self._running.values(), *self._waiting.values()):
            if job.name == name or (name is None and not job.quiet):
                job.cancelled = True
                self.changed.emit()

    def cancel_all(self) -> None:
        """Stop every job, the quiet ones too."""
        for name in list(self._running):
            self.cancel(name)

    def check_none_lasting(self) -> None:
        """Raise `InputError` where `cancel_all` would silently end work that the user keeps."""
        for job in (*self._running.values(), *self._waiting.values()):
            if job.lasting and not job.cancelled:
                raise InputError(f"Still at work: {job.task}. Wait for that, or press Cancel.")

    def is_running(self, name: str) -> bool:
        """Whether a job of that name is still to give its result."""
        job = self._waiting.get(name) or self._running.get(name)
        return job is not None and not job.cancelled

    @property
    def idle(self) -> bool:
        """Whether every job has ended and been delivered."""
        return not self._running and self._mail.empty()

    @property
    def current(self) -> Job | None:
        """The job whose progress the panel shows."""
        jobs = [*self._running.values(), *self._waiting.values()]
        return next((job for job in reversed(jobs) if not (job.quiet or job.cancelled)), None)

    def _post(self, call: Callable[[], object]) -> None:
        self._mail.put(call)
        self.wake()

    def deliver(self) -> None:
        """Run what the jobs have posted."""
        while not self._mail.empty():
            self._run(self._mail.get())

    def finish(self, timeout: float = 300) -> None:
        """Deliver until no job is left: the event loop for scripts that have no window."""
        while not self.idle:
            self._run(self._mail.get(timeout=timeout))

    def _run(self, call: Callable[[], object]) -> None:
        try:
            call()
        except Exception as error:
            self.failed.emit(plain_words(error))

    def _launch(self, job: Job) -> None:
        self._running[job.name] = job
        threading.Thread(target=self._work, args=(job,), name=f"mmlbp {job.name}").start()

    def _is_hurried(self) -> bool:
        return any(time.monotonic() < job.urgent_until for job in list(self._running.values()))

    def _work(self, job: Job) -> None:
        due = time.monotonic() + _FIRST_REPORT

        def progress(task: str, done: int, total: int) -> None:
            nonlocal due
            while job.can_wait and not job.cancelled and self._is_hurried():
                time.sleep(0.02)
            if job.cancelled or not threading.main_thread().is_alive():
                raise Cancelled
            job.task, job.step, job.steps = task, done, total
            if not job.quiet and time.monotonic() > due:
                due = time.monotonic() + _REPORT_EVERY
                self._post(self.changed.emit)

        outcome: tuple[Callable[[Any], object] | None, Any] = None, None
        try:
            progress(job.task, 0, 0)
            result = job.work(progress)
            for value in result if job.each else ():
                progress(job.task, job.step, job.steps)
                self._post(partial(self._tell, job, job.each, value))
            outcome = job.done, result
        except Cancelled:
            pass
        except Exception as error:
            if not job.cancelled:
                outcome = job.failed or self.failed.emit, plain_words(error)
        self._post(lambda: self._end(job, *outcome))

    def _end(self, job: Job, tell: Callable[[Any], object] | None, value: Any) -> None:
        del self._running[job.name]
        if job.name in self._waiting:
            self._launch(self._waiting.pop(job.name))
        try:
            self._tell(job, tell, value)
        finally:
            self.changed.emit()

    def _tell(self, job: Job, tell: Callable[[Any], object] | None, value: Any) -> None:
        if tell and not job.cancelled:
            with self._around():
                tell(value)
