"""Resolves and installs the next probes' environments while the present one runs."""

import threading
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from queue import SimpleQueue

from lab.backends.base import Plan
from lab.backends.venv import VenvBackend
from lab.environments.interpreter import interpreter_for
from lab.environments.uv import kill_uv_of
from lab.environments.wanted import Wanted
from lab.run.job import Job
from lab.support.progress import Progress


class Prefetcher:
    """Prepares environments in the background. One thread resolves, since resolves side by side stall one another.

    Another installs each environment while the next is resolved.
    """

    def __init__(self, backend: VenvBackend, wanted: Wanted, *, keeps_torch: bool) -> None:
        self._backend, self._wanted, self._keeps_torch = backend, wanted, keeps_torch
        self._queue: deque[tuple[Job, Plan | None]] = deque()
        self._done: list[Job] = []
        self._wakening = threading.Event()
        self._is_closed = False
        self._resolved: SimpleQueue[Plan | None] = SimpleQueue()
        self._threads = [threading.Thread(target=work, daemon=True) for work in (self._work, self._install)]
        for thread in self._threads:
            thread.start()

    def expect(self, certain: Sequence[Job], possible: Sequence[Job], running: Plan) -> None:
        self._queue = deque([*((job, None) for job in certain), *((job, running) for job in possible)])
        self._wakening.set()

    def close(self) -> None:
        self._is_closed = True
        self._wakening.set()
        self._resolved.put(None)
        for thread in self._threads:
            while thread.is_alive():
                kill_uv_of(thread)
                thread.join(0.02)

    def _work(self) -> None:
        # This overlaps with the search's listing of releases.
        with suppress(Exception):
            if self._keeps_torch:
                with self._backend.head_start(self._wanted):
                    self._wakening.wait()
            else:
                interpreter_for(self._wanted, Progress())
        while self._wakening.wait() and not self._is_closed:
            self._wakening.clear()
            # Whatever goes wrong here, the probe itself will meet and report.
            with suppress(Exception):
                while not self._is_closed:
                    self._resolve(*self._queue.popleft())
            if self._queue or self._is_closed:
                self._wakening.set()

    def _resolve(self, job: Job, only_like: Plan | None) -> None:
        if job in self._done:
            return
        self._done.append(job)
        job.require_hardware()
        plan = self._backend.plan(job.wanted, Progress())
        if only_like is None or _is_cheap(plan, only_like):
            self._resolved.put(plan)

    def _install(self) -> None:
        while (plan := self._resolved.get()) and not self._is_closed:
            with suppress(Exception), self._backend.prepare(plan, Progress()):
                pass


def _is_cheap(plan: Plan, installed: Plan) -> bool:
    """A guess is not worth downloading another torch, or compiling kernels."""
    torches = [each.resolution and each.resolution.pins.get("torch") for each in (plan, installed)]
    return torches[0] == torches[1] and not plan.wanted.architectures
