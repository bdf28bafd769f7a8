"""Work ahead on threads. Decoders and numpy release the GIL, and threads need no pickling."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor


def local_processes() -> int:
    """How many a launcher has started on this machine."""
    return int(os.environ.get("LOCAL_WORLD_SIZE", "1"))


def cores() -> int:
    """This process's share of them."""
    count = getattr(os, "process_cpu_count", os.cpu_count)  # which GPU images with an older Python lack
    return max((count() or 1) // local_processes(), 1)


def ahead[A, B](
    function: Callable[[A], B],
    items: Iterable[A],
    threads: int | None = None,
    initialiser: Callable[[], object] | None = None,
) -> Iterator[B]:
    """Like `map`, with only a few results in flight, so memory doesn't grow with the input."""
    threads = threads or min(cores(), 16)
    waiting: deque[Future[B]] = deque()
    pool = ThreadPoolExecutor(threads, initializer=initialiser)
    try:
        for item in items:
            waiting.append(pool.submit(function, item))
            if len(waiting) > threads:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
