"""What is computed once before training: a frozen backbone's maps, and a teacher's answers."""

import itertools
import time
from collections.abc import Iterator, Sequence

import numpy as np

from taxoseg.common.console import Bar, say, track
from taxoseg.common.errors import InputError
from taxoseg.common.process_group import ProcessGroup
from taxoseg.data.example import Example
from taxoseg.models.engine import TorchEngine
from taxoseg.runtime.hardware import Hardware
from taxoseg.training.batches.cache import ArrayCache
from taxoseg.training.batches.sampling import varied_order
from taxoseg.training.batches.views import View, extract_feature_maps, nth_view
from taxoseg.training.plan import BatchPlan
from taxoseg.training.planning.budget import Budget
from taxoseg.training.planning.prepare import Prepared
from taxoseg.training.sparse.views import Numbered, further_views, marked_views

_SPREADING = 0.03  # seconds to allow for propagating the marks into one view

type _Turn = tuple[Sequence[Numbered], list[list[np.ndarray]]]
"""A view for each process, and the arrays of this process's, if it has one."""


def views_for(
    prepared: Prepared,
    hardware: Hardware,
    cache: ArrayCache,
    budget: Budget,
    processes: ProcessGroup,
    exactly: bool,
    engine: TorchEngine | None = None,
) -> list[list[View]]:
    """The views of each data set. With `exactly`, as many as the plan names must fit.

    The features are those of `engine`, or else of the network as it is.
    """
    plan, network, metadata, data = prepared
    if not plan.frozen and not plan.settings.propagate:
        views = [[View(example) for example in examples] for examples in data.sources]
        draws = (plan.length.steps or 0) * plan.batches.batch_size
        # A timed run's first segments would have hardly a step, and a GPU's steps would wait for each answer.
        if data.teacher and (plan.length.minutes or (not hardware.is_cpu and draws >= sum(map(len, views)))):
            _ask_teacher(prepared, views, cache, budget, processes)
        return views
    engine = engine or TorchEngine(network, metadata, hardware)
    marked = marked_views(data.sources, metadata, plan.batches.seed) if plan.batches.sparse else []
    views = _compute_features(prepared, marked, engine, cache, budget, processes)
    if not all(views) or (exactly and sum(map(len, views)) != plan.settings.views):
        raise InputError("The features don't fit in the cache. Make room on the disk, or raise `cache_gb`.")
    for source, view in () if plan.frozen else marked:  # A backbone that is trained needs no features to learn a mark.
        views[source] += [view] * (view not in cache)
    seen = {view.example for own in views for view in own}
    needed = data.everything if marked else [example for examples in data.sources for example in examples]
    if (count := sum(example in seen for example in needed)) < len(needed):
        say(f"This run has room for {count:,} of the {len(needed):,} training images.")
    return views


def _ask_teacher(
    prepared: Prepared, views: list[list[View]], cache: ArrayCache, budget: Budget, processes: ProcessGroup
) -> None:
    """What there is no time or room for is left until a batch needs it."""
    everything = [view for own in views for view in own]
    for view in track(everything, "Asking the teacher", len(everything)):
        kept = cache.put(view, view.arrays(prepared.metadata, prepared.data.teacher, prepared.plan.batches.spread))
        if processes.any(not kept or time.monotonic() > budget.features(first_pass=False)):
            break


def _compute_features(
    prepared: Prepared,
    marked: list[Numbered],
    engine: TorchEngine,
    cache: ArrayCache,
    budget: Budget,
    processes: ProcessGroup,
) -> list[list[View]]:
    """Fill the store with views, until there are enough or the time or the room has run out.

    The views come in a fixed order, so their number is all that a repeat of the run needs to know.
    Each process computes its share of them, and keeps all. With sparse labels, the `marked` views come first.
    """
    plan, sources = prepared.plan, prepared.data.sources
    images, asked = sum(map(len, sources)), plan.settings.views
    order, first_pass = _views(sources, plan.batches), len(marked) or images
    if marked:
        order = itertools.chain(marked, further_views(marked, sources, plan.batches, variations=plan.frozen))
        images = len(marked) + len(prepared.data.unlabelled)
    wanted = asked or min(max(2 * images, min(16 * images, 384)), max((plan.length.steps or 10**9) // 2, 8))
    wanted = max(wanted, images if prepared.data.folds and not asked else len(sources))
    wanted = wanted if plan.frozen else asked or images
    later = _SPREADING * (len(prepared.data.folds) + 1) if plan.settings.propagate else 0
    kept: list[list[View]] = [[] for _ in sources]

    def read(turn: Sequence[Numbered]) -> _Turn:
        """On this thread, which is the only one that runs a teacher."""
        own = processes.share(turn)
        return turn, [view.arrays(engine.metadata, prepared.data.teacher, plan.batches.spread) for _, view in own]

    def compute(item: _Turn) -> _Turn:
        return item[0], [arrays + extract_feature_maps(engine, arrays[2]) for arrays in item[1]]

    def computed() -> Iterator[tuple[int, View, list[np.ndarray]]]:
        shapes = (View(example, corner=(0, 0)).shape(engine.metadata) for own in sources for example in own)
        each = engine.in_pairs if all(map(engine.can_pair, shapes)) else map
        for turn, own in each(compute, map(read, itertools.batched(itertools.islice(order, wanted), processes.size))):
            shares = processes.gather(own)
            yield from ((source, view, arrays) for (source, view), (arrays,) in zip(turn, shares[: len(turn)]))

    began = time.monotonic()
    with Bar("Computing features", wanted) as bar:
        for done, (source, view, arrays) in enumerate(computed(), 1):
            if processes.any(not cache.put(view, arrays)):
                break
            kept[source].append(view)
            now, deadline = time.monotonic(), budget.features(first_pass=done < first_pass) - later * done
            if not asked and done >= len(sources):
                bar.revise(int(min(wanted, done + max(deadline - now, 0) * done / (now - began))))
                if processes.any(now > deadline):
                    break
            bar.advance()
    return kept


def _views(sources: Sequence[Sequence[Example]], plan: BatchPlan) -> Iterator[tuple[int, View]]:
    """Each image once, then variations of each.

    Data sets take turns by the square roots of their sizes: a small one is drawn from as often as a
    large one, so it needs more views of each image.
    """
    rng = np.random.default_rng(plan.seed)
    orders = [varied_order(examples, plan.seed) for examples in sources]
    given = np.zeros(len(sources), int)
    while True:
        source = int(np.argmin(given / np.sqrt([len(order) for order in orders])))
        nth, place = divmod(int(given[source]), len(orders[source]))
        given[source] += 1
        yield source, nth_view(orders[source][place], nth, rng, plan.zoom, plan.flip, plan.jitter)
