"""Attention in windows, the detail branches, and the size that thin classes call for."""

import time

import numpy as np
import pytest
import torch
import yaml
from builders import FROZEN, QUICK, objective_for, save, write
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw
from torch.nn import functional as F

import taxoseg
from taxoseg import InputError
from taxoseg.data.pixels.images import Bands
from taxoseg.inference.metadata import Architecture
from taxoseg.models.backbone import Backbone
from taxoseg.models.network import Network
from taxoseg.models.transformer import Windows
from taxoseg.runtime.cpu import HeadByHead, LinearAsConvolution
from taxoseg.training.planning.budget import Budget

OPEN_SIZE = {"model": "test_vit/light", "size": None}


def lines_set(root, side, width, count=3, ground=0):
    for i in range(count + 1):
        rng, mask = np.random.default_rng(i), Image.new("L", (side, side), ground)
        for y, other in rng.uniform(0, side, (4, 2)):
            ImageDraw.Draw(mask).line([0, y, side, other] if y < other else [y, 0, other, side], 1, width)
        labels, split = np.array(mask), "train" if i < count else "val"
        labels[: side // 4, : side // 4] = 0 if ground else labels[: side // 4, : side // 4]
        noise = rng.integers(30, size=(side, side), dtype=np.uint8)
        save(root / "images" / split / f"{i}.jpg", np.where(labels == 1, 40, 180).astype(np.uint8) + noise, quality=90)
        save(root / "masks" / split / f"{i}.png", labels)
    write(root / "taxonomy.yaml", "classes: [wall, crack]\nlabels: {0: wall, 1: crack, 255: ignore}\n")
    return root


@given(st.integers(1, 30), st.integers(1, 30), st.integers(1, 8))
def test_windows_cover_the_grid_and_none_is_small(height, width, least):
    windows, patches = Windows(height, width, least), torch.randn(2, height, width, 3)
    assert torch.equal(windows.join(windows.split(patches)), patches)
    assert min(least, height) <= windows.tall < 2 * least
    assert min(least, width) <= windows.wide < 2 * least


def test_a_patch_sees_its_own_window_and_one_window_is_the_plain_model():
    plain, windowed = Backbone("test_vit", 3, 32), Backbone("test_vit", 3, 32, attention_window=3)
    windowed.load_state_dict(plain.state_dict())
    small = torch.randn(2, 3, 80, 64)
    torch.testing.assert_close(windowed(small), plain(small))
    image = torch.randn(2, 3, 96, 128, requires_grad=True)
    windowed(image)[-1][1, 0, 4, 1].backward()
    seen = torch.zeros(2, 96, 128, dtype=torch.bool)
    seen[1, 48:, :64] = True
    assert torch.equal(image.grad.abs().sum(1) > 0, seen)


def test_windows_are_refused_for_a_backbone_with_no_attention(data):
    with pytest.raises(InputError, match="test_resnet is not one"):
        objective_for(data, attention_window=4)


@pytest.mark.parametrize(("detail", "stride"), [("deep", 4), ("fine", 1)])
@pytest.mark.parametrize("backbone", ["test_resnet", "test_vit"])
def test_every_weight_of_a_detail_branch_bears_on_the_logits(backbone, detail, stride):
    network = Network(Architecture(backbone, "light", 32, 32, detail=detail), 3, Bands())
    logits = network(torch.rand(1, 3, 64, 96) * 255).logits
    assert logits.shape == (1, 3, 64 // stride, 96 // stride)
    logits.square().sum().backward()
    assert all(p.grad.abs().sum() > 0 for p in network.detail.parameters())
    assert [scorer.out_channels for scorer in network.scorers()] == [3, 3]


@pytest.mark.parametrize(
    ("tokens", "options"),
    [
        (130, {"attn_mask": None, "dropout_p": 0.0}),
        (700, {}),
        (130, {"attn_mask": torch.linspace(-3, 3, 140)[None]}),
        (130, {"is_causal": True}),
        (130, {"scale": 2.0}),
    ],
)
def test_attention_head_by_head_gives_the_same(tokens, options):
    parts = torch.randn(2, 3, tokens, 8), *torch.randn(2, 2, 3, tokens + 10, 8)
    with HeadByHead():
        found = F.scaled_dot_product_attention(*parts, **options)
    torch.testing.assert_close(found, F.scaled_dot_product_attention(*parts, **options))


def test_a_linear_layer_as_a_convolution_gives_the_same():
    tokens, weight, bias = torch.randn(2, 130, 8), torch.randn(5, 8), torch.randn(5)
    with LinearAsConvolution():
        found = F.linear(tokens, weight, bias), F.linear(tokens, weight)
    torch.testing.assert_close(found, (F.linear(tokens, weight, bias), F.linear(tokens, weight)))


@pytest.mark.parametrize(
    ("side", "width", "changes", "expected"),
    [
        (1024, 2, {}, ("native", "fine", (576, 576))),
        (1024, 12, {}, (560, "deep", None)),
        (1024, 6, {}, (560, "fine", None)),
        (2048, 6, {}, (pytest.approx(2048 * 2.5 / 6, rel=0.1), "fine", (576, 576))),
        (1024, 2, {"size": 256}, (256, "deep", None)),
        (1024, 2, {"size": 800}, (800, "fine", None)),
        (1024, 2, {"size": "native"}, ("native", "fine", (576, 576))),
        (1024, 2, {"model": "test_resnet/fcn"}, ("native", "shallow", (2048, 2048))),
    ],
)
def test_the_size_and_the_detail_follow_the_thinnest_class(tmp_path, capsys, side, width, changes, expected):
    settings = objective_for(lines_set(tmp_path, side, width, count=1), **OPEN_SIZE | changes)[1].settings
    assert (settings.size, settings.detail, settings.window) == expected
    assert ("'crack' is only about" in capsys.readouterr().err) == (expected[1] != "deep")


@pytest.mark.parametrize("sparse", [None, False])
def test_scribbles_are_not_taken_for_thin_objects(tmp_path, sparse):
    data = lines_set(tmp_path, 1024, 2, count=1, ground=255)
    settings = objective_for(data, **OPEN_SIZE, sparse=sparse)[1].settings
    assert (settings.size, settings.detail) == (560, "deep")


def test_a_thin_line_is_learnt_and_a_model_that_starts_from_it_keeps_the_detail(tmp_path):
    data, run = lines_set(tmp_path / "data", 96, 1), tmp_path / "run"
    scores = taxoseg.train(data, run, **FROZEN | {"size": "native", "steps": 80, "views": 3, "zoom": (1, 1)})
    assert scores["iou"]["crack"] > 0.8
    assert scores["boundary_iou"]["crack"] == scores["iou"]["crack"]
    assert yaml.safe_load((run / "config.yaml").read_text())["detail"] == "fine"
    assert objective_for(data, **QUICK | OPEN_SIZE, **{"from": str(run)})[0].network.stride == 1


def test_images_shrink_to_fit_a_short_run_and_grow_slowly_in_a_long_one():
    scales = [Budget(minutes, time.monotonic()).choose_scale(0.2, 400, 100)[0] for minutes in (0.1, 2, 5, 30, 600)]
    assert 0.6 < scales[0] < scales[1] < 1 < scales[2] < 1.2 < scales[3] < scales[4] < 1.7
