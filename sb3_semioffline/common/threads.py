"""How many threads torch uses while a model learns."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch as th


@contextmanager
def torch_threads(count: int | None) -> Iterator[None]:
    """
    Networks this small gain nothing from threads. On a busy machine, where each waits for the others at every call,
    they make training dozens of times slower.

    :param count: None leaves torch's own setting
    """
    earlier = th.get_num_threads()
    th.set_num_threads(count or earlier)
    try:
        yield
    finally:
        th.set_num_threads(earlier)
