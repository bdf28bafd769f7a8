"""The gate of the `tree` method."""

import numpy as np
import pytest
import torch
import yaml
from builders import QUICK, blocks, photo
from hypothesis import given
from hypothesis import strategies as st

import taxoseg
from taxoseg import InputError, Taxonomy
from taxoseg.methods import SiblingGate
from taxoseg.training.settings import build_settings

TREE = Taxonomy({"wear": None, "coat": "wear", "jacket": "wear", "skin": None}, classes=["coat", "skin", "jacket"])


def test_a_class_that_is_likely_nowhere_yields_to_its_sibling_and_to_no_other_class():
    p = torch.tensor([[0.9, 0.05, 0.05], [0.35, 0.2, 0.45]]).T[None, :, None]
    gated = SiblingGate(TREE, power=2).eval()(p.log()).softmax(1)
    coat, jacket = 0.35 * 0.9**2, 0.45 * 0.45**2
    assert gated[0, :, 0, 1].tolist() == pytest.approx(
        [0.8 * coat / (coat + jacket), 0.2, 0.8 * jacket / (coat + jacket)]
    )


def test_siblings_that_are_both_sure_somewhere_both_stay():
    p = torch.tensor([[0.98, 0.01, 0.01], [0.01, 0.01, 0.98], [0.35, 0.2, 0.45]]).T[None, :, None]
    assert torch.allclose(SiblingGate(TREE).eval()(p.log()).softmax(1), p)


@given(st.lists(st.integers(0, 3), min_size=2, max_size=9), st.sampled_from([1, 10, 1000]), st.integers(0, 99))
def test_each_group_keeps_its_probability_and_each_image_is_gated_alone(groups, scale, seed):
    logits = scale * torch.randn(
        2, len(groups), 3, 4, generator=torch.Generator().manual_seed(seed), dtype=torch.double
    )
    gate = SiblingGate(groups)
    assert gate(logits) is logits
    gated, members = gate.eval()(logits), (torch.arange(4)[:, None] == torch.tensor(groups)).double()
    assert torch.allclose(*(members @ x.softmax(1).flatten(2) for x in (gated, logits)))
    assert torch.allclose(gate(logits[1:]), gated[1:])
    assert torch.allclose(SiblingGate(groups, power=0).eval()(logits), logits)


def test_logits_of_other_classes_are_refused():
    with pytest.raises(InputError, match=r"\(B, 3, h, w\), not \(1, 4, 2, 2\)"):
        SiblingGate(TREE)(torch.zeros(1, 4, 2, 2))


def test_the_tree_method_stores_the_gate_and_trains_the_same_weights_without_it(data, tmp_path):
    logits = []
    for name, settings in (("gated", {}), ("plain", {"tree_gate": 0})):
        taxoseg.train(data, tmp_path / name, **QUICK | {"steps": 3, "val_images": 0}, method="tree", **settings)
        model = taxoseg.load(tmp_path / name, precision="fp32")
        logits.append(torch.from_numpy(model(photo(blocks(1))).logits).permute(2, 0, 1)[None])
    assert not np.allclose(*logits, atol=0.01)
    assert torch.allclose(logits[0], SiblingGate(model.taxonomy).eval()(logits[1]), atol=1e-4)

    config = tmp_path / "gated" / "config.yaml"
    assert build_settings(config, {"method": "flat"}).tree_gate is None
    earlier = {key: value for key, value in yaml.safe_load(config.read_text()).items() if key != "tree_gate"}
    (tmp_path / "earlier.yaml").write_text(yaml.safe_dump(earlier))
    assert [build_settings(path, {}).tree_gate for path in (config, tmp_path / "earlier.yaml")] == [8, 0]
