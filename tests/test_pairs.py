"""Two images at a time on a CPU, each on half of torch's threads."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from builders import FROZEN, assert_same_weights, blocks, photo

import taxoseg
from taxoseg.inference.batching import parse_all
from taxoseg.models import engine
from taxoseg.models.backbone import Backbone
from taxoseg.runtime.cpu import two_at_a_time


@pytest.fixture(autouse=True)
def two_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


@pytest.fixture
def threads_used(monkeypatch):
    forward, counts = Backbone.forward, []
    monkeypatch.setattr(Backbone, "forward", lambda *args: counts.append(torch.get_num_threads()) or forward(*args))
    return counts


def test_two_calls_overlap_and_the_threads_come_back_even_after_an_error():
    both = threading.Barrier(2, timeout=30)

    def work(number):
        if number < 2:
            both.wait()
        return 6 // (3 - number), torch.get_num_threads()

    results = two_at_a_time(work, range(4))
    assert [next(results) for _ in range(3)] == [(2, 1), (3, 1), (6, 1)]
    with pytest.raises(ZeroDivisionError):
        next(results)
    with ThreadPoolExecutor(1) as pool:
        assert torch.get_num_threads() == pool.submit(torch.get_num_threads).result() == 2


def test_a_long_stream_is_paired_in_order_and_few_or_large_images_go_alone(run, monkeypatch, threads_used):
    model = taxoseg.load(run, "cpu", precision="fp32")
    monkeypatch.setattr(engine, "_MOST_PAIRED", 96 * 96)
    images = [(photo(blocks(i, (192, 256) if i == 5 else (48, 60 + i)), i), i == 5) for i in range(8)]
    threads_used.clear()
    scenes = list(parse_all((i, model.ready(pixels, tile=tile)) for i, (pixels, tile) in enumerate(images)))
    assert (threads_used[:5], set(threads_used[5:])) == ([1] * 5, {2})
    assert [i for i, _ in scenes] == list(range(8))
    for (_, scene), (pixels, tile) in zip(scenes, images):
        np.testing.assert_allclose(scene.logits, model(pixels, tile=tile).logits, atol=1e-4)


def test_features_that_were_computed_in_pairs_train_the_same_weights(data, tmp_path, monkeypatch, threads_used):
    settings = FROZEN | {"views": 7, "device": "cpu", "precision": "fp32"}
    taxoseg.train(data, tmp_path / "paired", **settings)
    assert threads_used.count(1) >= 7

    def one_at_a_time(function, items):  # on as many threads, since their number may change the rounding
        return (next(two_at_a_time(function, [item])) for item in items)

    monkeypatch.setattr(engine, "two_at_a_time", one_at_a_time)
    taxoseg.train(data, tmp_path / "alone", **settings)
    assert_same_weights(tmp_path / "paired", tmp_path / "alone")
