"""The `venv` backend with a shortcut for searches: a script is forked from a parent that has imported torch.

A parent serves only environments that agree with its own on everything that it loaded or found absent. Whenever
there is doubt, the script runs in a fresh process.
"""

import json
import shutil
import subprocess
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from lab.backends.base import Launch, Plan, Runtime
from lab.backends.local import LocalRuntime, compiling_ahead
from lab.backends.output import Output
from lab.backends.venv import VenvBackend
from lab.environments.contents import fingerprint
from lab.environments.wanted import Wanted
from lab.guest.protocol import Ended, PreloadSpoilt, PreloadUsed, SlowImport
from lab.support.errors import MachineFault
from lab.support.paths import GUEST
from lab.support.progress import Progress

# Each parent holds about 400 MB.
MOST_PARENTS = 3


class _Unusable(Exception):
    """The parent has died, or has refused to fork."""


class _Parent:
    """A fork server's process. It sees its environment and its scratch folder through links that can be moved."""

    def __init__(self, runtime: LocalRuntime, launch: Launch) -> None:
        self.roots: list[str] = []
        self._cleanup = ExitStack()
        self._folder = Path(self._cleanup.enter_context(tempfile.TemporaryDirectory(prefix="lab-parent-")))
        self._venv, self._launch = _venv_of(runtime), launch
        self._looked_for: dict[str, list[str]] = {"modules": [], "distributions": []}
        (self._folder / "own" / launch.output.name).mkdir(parents=True)
        self._point_at(self._venv, self._folder / "own")
        linked = replace(runtime, python=str(self._folder / "venv" / "bin" / "python"))
        self._process = subprocess.Popen(
            [linked.python, GUEST / "boot" / "_lab_serve.py", launch.script],
            env=linked.variables_for(replace(launch, output=self._folder / "scratch" / launch.output.name)),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            start_new_session=True,
        )
        self._is_running_script = False

    def serves(self, runtime: LocalRuntime, launch: Launch, roots: list[str]) -> bool:
        return (
            self.roots == roots[: len(self.roots)]
            and replace(launch, output=self._launch.output) == self._launch
            and fingerprint(_venv_of(runtime), **self._looked_for) == fingerprint(self._venv, **self._looked_for)
        )

    def preload(self, roots: list[str]) -> None:
        self._point_at(self._venv, self._folder / "own")
        for root in roots[len(self.roots) :]:
            # If the import hangs, the script runs in a fresh process, which reports the hang.
            watchdog = threading.Timer(self._launch.timeout, self._process.kill)
            watchdog.daemon = True
            watchdog.start()
            try:
                self._looked_for = self._ask(preload=root)
            finally:
                watchdog.cancel()
            self.roots.append(root)

    def run(self, runtime: LocalRuntime, launch: Launch) -> None:
        self._point_at(_venv_of(runtime), launch.output.parent)
        self._is_running_script = True
        self._ask(timeout=launch.timeout)
        self._is_running_script = False

    def close(self) -> None:
        # While a script runs, closing the parent's input makes it kill the script and exit.
        if not self._is_running_script:
            self._process.kill()
        with self._cleanup, self._process:
            pass

    def _ask(self, **request: object) -> Any:
        assert self._process.stdin is not None
        assert self._process.stdout is not None
        try:
            self._process.stdin.write(json.dumps(request).encode() + b"\n")
            return json.loads(self._process.stdout.readline())
        except (OSError, ValueError):
            raise _Unusable from None

    def _point_at(self, venv: Path, scratch: Path) -> None:
        for name, target in (("venv", venv), ("scratch", scratch)):
            # One rename replaces the link, since a Python that starts without it would miss its environment.
            (self._folder / "next").symlink_to(target)
            (self._folder / "next").replace(self._folder / name)


class ForkingBackend:
    """Runs one script at a time. The first runs in a fresh process, and shows which modules a parent should import."""

    name = "venv"

    def __init__(self, plain: VenvBackend) -> None:
        self._plain = plain
        self._parents: list[_Parent] = []
        self._slow_imports: list[str] = []
        self._spoilt: set[str] = set()
        self._is_wanted = True

    def plan(self, wanted: Wanted, progress: Progress) -> Plan:
        return self._plain.plan(wanted, progress)

    @contextmanager
    def prepare(self, plan: Plan, progress: Progress) -> Iterator[Runtime]:
        with self._plain.prepare(plan, progress) as runtime:
            yield _ForkingRuntime(self, runtime)

    def close(self) -> None:
        """End the parents. Later scripts run in fresh processes."""
        self._is_wanted = False
        while self._parents:
            self._parents.pop().close()

    def execute(self, runtime: LocalRuntime, launch: Launch) -> None:
        with compiling_ahead(runtime):
            if not (self._roots and self._forked(runtime, launch)):
                self._run_and_follow(runtime, launch)

    def _run_and_follow(self, runtime: LocalRuntime, launch: Launch) -> None:
        """Run the script in a fresh process, while a parent repeats its slow imports."""
        ended = threading.Event()

        def follow() -> None:
            is_last_look = False
            while not is_last_look:
                is_last_look = ended.wait(0.1)
                with suppress(MachineFault, OSError):
                    imported = {event.root for event in Output(launch.output).all(SlowImport)}
                    if imported and (roots := sorted(imported)) != self._slow_imports:
                        self._slow_imports = roots
                        self._prepare_parent(runtime, launch)

        follower = threading.Thread(target=follow, daemon=True)
        follower.start()
        try:
            runtime.execute(launch)
        finally:
            ended.set()
        follower.join()

    def _prepare_parent(self, runtime: LocalRuntime, launch: Launch) -> None:
        try:
            if self._roots:
                self._parent_for(runtime, launch, self._roots)
        except _Unusable:
            self._is_wanted = False

    @property
    def _roots(self) -> list[str]:
        usable = [root for root in self._slow_imports if not root.startswith(tuple(self._spoilt))]
        return usable if self._is_wanted else []

    def _forked(self, runtime: LocalRuntime, launch: Launch) -> bool:
        roots = self._roots
        try:
            self._parent_for(runtime, launch, roots).run(runtime, launch)
        except _Unusable:
            self.close()
        else:
            output = Output(launch.output)
            self._spoilt.update(event.root for event in output.all(PreloadSpoilt))
            revealed = {event.root for event in output.all(PreloadUsed)}
            # The fork itself may have caused a hang or a signal.
            code = output.all(Ended)[0].code
            if code is None or code < 0:
                self.close()
            elif revealed == set(roots) and self._roots == roots:
                return True
        shutil.rmtree(launch.output)
        launch.output.mkdir()
        return False

    def _parent_for(self, runtime: LocalRuntime, launch: Launch, roots: list[str]) -> _Parent:
        for parent in self._parents:
            if parent.serves(runtime, launch, roots):
                if parent.roots == roots:
                    return parent
                parent.preload(roots)
                # The new imports have used more packages, which must agree too.
                if parent.serves(runtime, launch, roots):
                    return parent
        with suppress(IndexError):
            self._parents.pop(MOST_PARENTS - 1).close()
        self._parents.insert(0, parent := _Parent(runtime, launch))
        parent.preload(roots)
        return parent


@dataclass(frozen=True)
class _ForkingRuntime:
    backend: ForkingBackend
    plain: LocalRuntime

    def find_sanitizer(self) -> str | None:
        return self.plain.find_sanitizer()

    def execute(self, launch: Launch) -> None:
        self.backend.execute(self.plain, launch)


def _venv_of(runtime: LocalRuntime) -> Path:
    return Path(runtime.python).parents[1]
