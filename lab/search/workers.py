"""`--jobs` and `--scheduler`: probes side by side. A lost worker costs a retry, never a verdict."""

import logging
import queue
import subprocess
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from lab import __version__
from lab.model.options import SearchOptions
from lab.run.job import Job
from lab.search.stored_verdicts import Run
from lab.search.worker import Answer, Task, in_a_process
from lab.support.errors import LabError, MachineFault, UsageError
from lab.support.outputs import write_file
from lab.support.progress import Progress
from lab.support.secrets import Secrets

TRIES = 3
CONNECT_SECONDS = 5

_one_at_a_time = threading.Lock()


class Workers(ABC):
    """Runs probes side by side, in processes of this machine or on a cluster."""

    @property
    @abstractmethod
    def count(self) -> int: ...

    def run(self, tasks: Sequence[Task], progress: Progress) -> Iterator[Run]:
        """Run the tasks, write each one's files to its folder, and yield them in order."""
        futures = [self._submit(task) for task in tasks]
        for task, future in zip(tasks, futures, strict=True):
            for tries_left in reversed(range(TRIES)):
                try:
                    run, files = self._wait_for(future, progress)
                    break
                except MachineFault:
                    if not tries_left:
                        raise
                    future = self._submit(task)
            for name, content in files.items():
                # The worker has hidden the secrets that it knows, which may be fewer than this machine has.
                write_file(task.folder / name, content, None if name.endswith(".json") else Secrets())
            yield run

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def _submit(self, task: Task) -> Any: ...

    def _wait_for(self, future: Any, progress: Progress) -> Answer:
        answer: Answer = future.result()
        return answer


class _Processes(Workers):
    def __init__(self, count: int, job: Job) -> None:
        gpus = [gpu.selector for gpu in job.machine.gpus] if job.device == "cuda" else []
        each = max(1, job.gpus)
        if gpus and count * each > len(gpus):
            raise UsageError(
                f"--jobs {count} needs {count * each} GPUs, one set for each job, and there are {len(gpus)}."
            )
        self._count, self._pool = count, ThreadPoolExecutor(count)
        self._processes: list[subprocess.Popen[bytes]] = []
        self._is_closed = False
        self._slots: queue.SimpleQueue[dict[str, str]] = queue.SimpleQueue()
        for slot in range(count):
            self._slots.put({"CUDA_VISIBLE_DEVICES": ",".join(gpus[slot * each :][:each])} if gpus else {})

    @property
    def count(self) -> int:
        return self._count

    def close(self) -> None:
        self._is_closed = True
        self._pool.shutdown(wait=False, cancel_futures=True)
        for process in self._processes:
            process.terminate()
        self._pool.shutdown()

    def _submit(self, task: Task) -> Any:
        return self._pool.submit(self._in_a_slot, task)

    def _in_a_slot(self, task: Task) -> Answer:
        slot = self._slots.get()
        try:
            return in_a_process(task, slot, self._watch)
        finally:
            self._slots.put(slot)

    def _watch(self, process: subprocess.Popen[bytes]) -> None:
        self._processes.append(process)
        if self._is_closed:
            process.terminate()


class _Cluster(Workers):
    def __init__(self, address: str) -> None:
        try:
            import distributed
        except ImportError:
            raise UsageError("--scheduler needs Dask. In the lab's checkout, run: pip install '.[cluster]'") from None
        logging.getLogger("distributed").setLevel(logging.CRITICAL)
        self._dask: Any = distributed
        try:
            self._client = self._dask.Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
        except OSError:
            raise MachineFault(f"No Dask scheduler answers at {address}.") from None
        except (ValueError, TypeError):
            raise UsageError(f"--scheduler takes an address such as tcp://HOST:8786, not {address!r}.") from None

    @property
    def count(self) -> int:
        return max(1, self._present())

    def close(self) -> None:
        self._client.close()

    def _present(self) -> int:
        try:
            return len(self._client.nthreads())
        except (OSError, AttributeError, RuntimeError):
            raise MachineFault("The Dask scheduler has stopped answering.") from None

    def _submit(self, task: Task) -> Any:
        self._present()
        return self._client.submit(_on_a_worker, task, __version__, pure=False)

    def _wait_for(self, future: Any, progress: Progress) -> Answer:
        while not future.done():
            if not self._present():
                progress.detail("Waiting for the cluster to get a worker")
                time.sleep(2)
            time.sleep(0.05)
        try:
            return super()._wait_for(future, progress)
        except LabError:
            raise
        except Exception as error:
            raise MachineFault(f"The cluster lost a probe ({error!r}). Do its workers have gpu-repro-lab?") from None


def _on_a_worker(task: Task, version: str) -> Answer:
    if version != __version__:
        raise LabError(f"A worker has gpu-repro-lab {__version__}, and this is {version}. Install the same on both.")
    # A worker with several threads still has one set of GPUs.
    with _one_at_a_time:
        return in_a_process(task)


def workers_for(search: SearchOptions, job: Job) -> Workers | None:
    if search.scheduler:
        return _Cluster(search.scheduler)
    return _Processes(search.jobs, job) if search.jobs > 1 else None
