"""Where jobs run: local processes, or a Dask cluster."""

import multiprocessing
import os
import signal
import threading
from collections import Counter, deque
from collections.abc import Callable, Hashable, Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, Executor, Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from typing import Any, Self, TypeVar

from threadpoolctl import threadpool_limits

from sb3_semioffline.errors import UserError, import_extra

Key = TypeVar("Key", bound=Hashable)


def prepare_worker() -> None:
    """Leave Ctrl-C to the parent, and do not outlive it."""

    def follow_parent() -> None:
        multiprocessing.parent_process().join()  # type: ignore[union-attr]
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=follow_parent, daemon=True).start()


def on_one_thread(task: Callable[[], Any]) -> Any:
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
        self.size, self.client = jobs or cores or 1, None
        if scheduler:
            try:
                self.client = import_extra("distributed", "dask").Client(scheduler, timeout=10, set_as_default=False)
            except (OSError, TimeoutError) as error:
                raise UserError(f"no Dask scheduler answers at {scheduler}") from error
        self.executor = self._start()

    def _start(self) -> Executor:
        if self.client is not None:
            return self.client.get_executor(pure=False)
        return ProcessPoolExecutor(self.size, multiprocessing.get_context("spawn"), prepare_worker)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: Any, *_: Any) -> None:
        if self.client is not None:
            self.client.close()
            return
        if error_type is not None:  # do not wait for jobs whose results nobody will store
            for process in list(getattr(self.executor, "_processes", {}).values()):
                process.kill()
        self.executor.shutdown(cancel_futures=True)

    def run(self, tasks: Mapping[Key, Callable[[], Any]]) -> Iterator[tuple[Key, Any]]:
        """Each task's result, or the exception that ended it, as they finish."""
        waiting, crashes = deque(tasks), Counter[Key]()
        running: dict[Future, Key] = {}
        while waiting or running:
            slots = self.size if self.client is None else len(self.client.nthreads()) + 1
            # A dead process takes its whole pool with it. Those tasks run again alone, to find the culprit.
            while waiting and len(running) < slots and not any(crashes[key] for key in running.values()):
                if crashes[waiting[0]] and running:
                    break
                try:
                    running[self.executor.submit(on_one_thread, tasks[waiting[0]])] = waiting[0]
                    waiting.popleft()
                except BrokenProcessPool:
                    self.executor = self._start()
            for future in wait(running, timeout=5, return_when=FIRST_COMPLETED).done:
                key = running.pop(future)
                if isinstance(future.exception(), BrokenProcessPool) and not crashes[key]:
                    crashes[key] += 1
                    waiting.appendleft(key)
                else:
                    yield key, future.exception() or future.result()
