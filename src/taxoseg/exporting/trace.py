"""The network as an ONNX graph, for images whose sides are multiples of its stride."""

import logging
import warnings
from collections.abc import Callable
from typing import Any

import onnx
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from taxoseg.common.errors import RunError
from taxoseg.inference.exported import LOGITS, SCALED
from taxoseg.inference.metadata import ModelMetadata
from taxoseg.models.folding import folded
from taxoseg.models.network import Network

OPSET = 18  # the first whose Resize can smooth, as Pillow's does
_TRACED = (7, 9)  # strides


class _Plain(nn.Module):
    """From (H, W, bands) pixels to (h, w, classes) logits."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = folded(network)

    def forward(self, scaled: Tensor) -> Tensor:
        with _CubicByMatrices():
            return self.network(scaled[None].float().permute(0, 3, 1, 2)).logits.permute(0, 2, 3, 1)[0]


class _CubicByMatrices(TorchFunctionMode):
    """A transformer resizes its position embedding with a smoothing cubic filter, which OpenVINO computes wrongly."""

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is nn.functional.interpolate and kwargs["mode"] == "bicubic" and kwargs["antialias"]:
            rows, columns = map(_cubic, args[0].shape[2:], kwargs["size"])
            return rows @ (args[0] @ columns.T)
        return func(*args, **kwargs)


def _cubic(old: int, new: int) -> Tensor:
    """(new, old): Keys' kernel, widened when shrinking. Distances are integers, which an engine can't round to bf16."""
    apart = ((2 * torch.arange(old) + 1) * new - (2 * torch.arange(new)[:, None] + 1) * old).abs()
    x = apart.div(2 * torch.sym_max(old, new)).clamp(max=2)  # type: ignore[arg-type]
    weights = torch.where(x < 1, (1.5 * x - 2.5) * x * x + 1, -0.5 * (x - 1) * (x - 2) ** 2)
    return weights / weights.sum(1, keepdim=True)


def trace(network: Network, metadata: ModelMetadata) -> onnx.ModelProto:
    multiple = metadata.preprocessing.multiple
    # An axis of length one would be traced as a constant, so the example has several windows each way.
    counts = (count + 3 * metadata.architecture.attention_window for count in _TRACED)
    shape = (*(multiple * count for count in counts), len(metadata.bands.mean))
    example = torch.zeros(shape, dtype=torch.float32 if metadata.bands.raw else torch.uint8)
    sides = {axis: multiple * torch.export.Dim(name, min=2, max=4096) for axis, name in enumerate(("rows", "columns"))}
    for name in ("torch.onnx", "onnxscript", "onnx_ir"):
        logging.getLogger(name).setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            program = torch.onnx.export(
                _Plain(network).eval(),
                (example,),
                input_names=[SCALED],
                output_names=[LOGITS],
                opset_version=OPSET,
                dynamic_shapes=(sides,),
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().splitlines()[0]
        raise RunError(f"torch can't export {metadata.architecture.backbone} at any size: {cause}") from error
    assert program
    model = program.model_proto
    for item in (*model.graph.node, *model.graph.value_info, *model.graph.initializer, model.graph, model):
        del item.metadata_props[:]  # stack traces, with the paths of this machine
    return model
