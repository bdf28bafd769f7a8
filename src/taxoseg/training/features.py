"""Run a frozen backbone once over the training images."""

import itertools
import time
from collections.abc import Iterator, Sequence

import numpy as np

from taxoseg.config import Settings
from taxoseg.console import Bar
from taxoseg.data.example import Example
from taxoseg.errors import InputError
from taxoseg.nn.engine import TorchEngine
from taxoseg.training.budget import Budget
from taxoseg.training.sampling import varied_order
from taxoseg.training.store import Store
from taxoseg.training.views import View, extract_taps, nth_view


def compute_features(
    sources: Sequence[Sequence[Example]],
    engine: TorchEngine,
    store: Store,
    settings: Settings,
    budget: Budget,
) -> list[list[View]]:
    """Fill the store with views, until there are enough or the time or the room has run out.

    The views come in a fixed order, so their number is all that a repeat of the run needs to know.
    """
    images = sum(map(len, sources))
    wanted = settings.views or min(max(2 * images, min(16 * images, 384)), max((settings.steps or 10**9) // 2, 8))
    wanted = max(wanted, len(sources))
    kept: list[list[View]] = [[] for _ in sources]
    began = time.monotonic()
    with Bar("Computing features", wanted) as bar:
        for done, (source, view) in enumerate(itertools.islice(_views(sources, settings), wanted), 1):
            arrays = view.arrays(engine.card)
            if not store.put((source, len(kept[source])), arrays + extract_taps(engine, arrays[-1])):
                break
            kept[source].append(view)
            now, deadline = time.monotonic(), budget.features(first_pass=done < images)
            if not settings.views and done >= len(sources):
                bar.revise(int(min(wanted, done + max(deadline - now, 0) * done / (now - began))))
                if now > deadline:
                    break
            bar.advance()
    if not all(kept):
        raise InputError("One image's features don't fit in the cache. Lower `size`, or raise `cache_gb`.")
    return kept


def _views(sources: Sequence[Sequence[Example]], settings: Settings) -> Iterator[tuple[int, View]]:
    """Each image once, then variations of each.

    Data sets take turns by the square roots of their sizes: a small one is drawn from as often as a
    large one, so it needs more views of each image.
    """
    assert settings.zoom and settings.jitter is not None
    rng = np.random.default_rng(settings.seed)
    orders = [varied_order(examples, settings.seed) for examples in sources]
    given = np.zeros(len(sources), int)
    while True:
        source = int(np.argmin(given / np.sqrt([len(order) for order in orders])))
        nth, place = divmod(int(given[source]), len(orders[source]))
        given[source] += 1
        yield source, nth_view(orders[source][place], nth, rng, settings.zoom, bool(settings.flip), settings.jitter)
