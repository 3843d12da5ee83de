"""Where jobs run: local processes, or a Dask cluster."""

import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Hashable, Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, Executor, Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from typing import Self, TypeVar

from threadpoolctl import threadpool_limits

from sb3_semioffline.errors import UserError, import_extra

Key = TypeVar("Key", bound=Hashable)
Result = TypeVar("Result")

CONNECT_SECONDS = 10
# How often to look for workers that have joined the cluster.
POLL_SECONDS = 5


def prepare_worker() -> None:
    """Leave Ctrl-C to the parent, and do not outlive it."""

    def follow_parent() -> None:
        multiprocessing.parent_process().join()  # type: ignore[union-attr]
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=follow_parent, daemon=True).start()


def on_one_thread(task: Callable[[], Result]) -> Result:
    """One thread a job avoids oversubscribing the cores, and gives the same sums on any worker."""
    with threadpool_limits(1):
        return task()


class Workers:
    """
    :param jobs: The number of local processes; by default one for each core that this process may use
    :param scheduler: The address of a Dask scheduler, to use in their place
    """

    def __init__(self, jobs: int | None = None, scheduler: str | None = None):
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        self.size = jobs or cores or 1
        self.client = None
        if scheduler:
            try:
                self.client = import_extra("distributed", "dask").Client(
                    scheduler, timeout=CONNECT_SECONDS, set_as_default=False
                )
            except (OSError, TimeoutError) as error:
                raise UserError(f"no Dask scheduler answers at {scheduler}") from error
        self.executor = self._start()

    def _start(self) -> Executor:
        if self.client is not None:
            return self.client.get_executor(pure=False)
        return ProcessPoolExecutor(self.size, multiprocessing.get_context("spawn"), prepare_worker)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        if self.client is not None:
            self.client.close()
            return
        if error_type is not None:  # do not wait for jobs whose results nobody will store
            for process in list(getattr(self.executor, "_processes", {}).values()):
                process.kill()
        self.executor.shutdown(cancel_futures=True)

    def run(self, tasks: Mapping[Key, Callable[[], Result]]) -> Iterator[tuple[Key, Result | BaseException]]:
        """Each task's result, or the exception that ended it, as they finish."""
        waiting = deque(tasks)
        running: dict[Future[Result], Key] = {}
        # A dead process takes its whole pool with it. Each of those tasks runs again alone, to find the culprit.
        suspects: set[Key] = set()

        def may_start(key: Key) -> bool:
            needs_solitude = key in suspects or not suspects.isdisjoint(running.values())
            return len(running) < (1 if needs_solitude else self._slots())

        while waiting or running:
            while waiting and may_start(waiting[0]):
                key = waiting.popleft()
                running[self._submit(tasks[key])] = key
            for future in wait(running, timeout=POLL_SECONDS, return_when=FIRST_COMPLETED).done:
                key = running.pop(future)
                error = future.exception()
                if isinstance(error, BrokenProcessPool) and key not in suspects:
                    suspects.add(key)
                    waiting.appendleft(key)
                else:
                    yield key, future.result() if error is None else error

    def _slots(self) -> int:
        """On a cluster, one task more than it has workers, so that one is queued for a worker that joins."""
        return self.size if self.client is None else len(self.client.nthreads()) + 1

    def _submit(self, task: Callable[[], Result]) -> Future[Result]:
        try:
            return self.executor.submit(on_one_thread, task)
        except BrokenProcessPool:
            self.executor = self._start()
            return self.executor.submit(on_one_thread, task)
