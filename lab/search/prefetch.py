"""Resolves and installs the next probes' environments while the present one runs."""

import threading
from collections import deque
from collections.abc import Sequence
from contextlib import nullcontext, suppress

from lab.backends.base import Plan
from lab.backends.venv import VenvBackend
from lab.environments.uv import kill_uv_of
from lab.environments.wanted import Wanted
from lab.run.job import Job
from lab.support.progress import Progress


class Prefetcher:
    """Prepares one environment at a time in a background thread. It ignores errors, which the probe itself reports."""

    def __init__(self, backend: VenvBackend, wanted: Wanted, *, keeps_torch: bool) -> None:
        self._backend = backend
        self._torch_installed = backend.with_torch_installed(wanted) if keeps_torch else nullcontext()
        self._queue: deque[tuple[Job, Plan | None]] = deque()
        self._done: list[Job] = []
        self._has_work = threading.Event()
        self._is_closed = False
        self._thread = threading.Thread(target=self._work, daemon=True)
        self._thread.start()

    def expect(self, certain: Sequence[Job], possible: Sequence[Job], running: Plan) -> None:
        self._queue = deque([*((job, None) for job in certain), *((job, running) for job in possible)])
        self._has_work.set()

    def close(self) -> None:
        self._is_closed = True
        self._has_work.set()
        while self._thread.is_alive():
            kill_uv_of(self._thread)
            self._thread.join(0.02)

    def _work(self) -> None:
        # This overlaps with listing the releases and with preparing the first probe.
        with suppress(Exception), self._torch_installed:
            self._has_work.wait()
        while not self._is_closed:
            self._has_work.wait()
            self._has_work.clear()
            while self._queue and not self._is_closed:
                with suppress(Exception):
                    self._prepare(*self._queue.popleft())

    def _prepare(self, job: Job, only_like: Plan | None) -> None:
        if job in self._done:
            return
        self._done.append(job)
        job.require_hardware()
        plan = self._backend.plan(job.wanted, Progress())
        if only_like is None or _is_cheap(plan, only_like):
            with self._backend.prepare(plan, Progress()):
                pass


def _is_cheap(plan: Plan, installed: Plan) -> bool:
    """A probe that may never run is not worth downloading another torch, or compiling kernels."""
    torches = [each.resolution and each.resolution.pins.get("torch") for each in (plan, installed)]
    return torches[0] == torches[1] and not plan.wanted.architectures
