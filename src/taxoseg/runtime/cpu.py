"""Other forms of a transformer's two costliest operations, which predict faster on a CPU. Figures are from a Zen 5."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

_FEWEST_TOKENS, _MOST_TOKENS = 128, 8192


class HeadByHead(TorchFunctionMode):
    """Compute plain attention in bf16 one head at a time.

    torch's fused kernel doesn't use the bf16 instructions and its matrix product does: 14 ms against 6 for a layer of
    DINOv2-S on 1,200 tokens.
    """

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        plain = func is F.scaled_dot_product_attention and len(args) == 3
        if plain and all(v is None or v in (0, False) for v in kwargs.values() if not isinstance(v, Tensor)):
            query, key, value = args
            masked = any(isinstance(v, Tensor) for v in kwargs.values())
            if not masked and _FEWEST_TOKENS <= key.shape[-2] <= _MOST_TOKENS and query.shape[:-2] == key.shape[:-2]:
                heads = zip(*(t.flatten(0, -3) for t in (query * query.shape[-1] ** -0.5, key, value)))
                out = torch.stack([(q @ k.T).softmax(-1) @ v for q, k, v in heads])
                return out.unflatten(0, query.shape[:-2])
        return func(*args, **kwargs)


def convolves_faster() -> bool:
    """Whether `LinearAsConvolution` pays. Without AVX-512, as on a Zen 3, it is a few percent slower."""
    return torch.backends.mkl.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"


class LinearAsConvolution(TorchFunctionMode):
    """Compute a linear layer over tokens in fp32 as a 1x1 convolution.

    torch gives the one to MKL and the other to oneDNN, and only oneDNN uses AVX-512 on AMD's CPUs: 10.7 ms against
    4.8 for the widest layer of DINOv2-S on 1,200 tokens.
    """

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is F.linear and not kwargs and args[0].ndim == 3 and args[0].shape[1] >= _FEWEST_TOKENS:
            tokens, weight, *bias = args
            if weight.ndim == 2:
                return F.conv2d(tokens[None].permute(0, 3, 1, 2), weight[..., None, None], *bias)[0].permute(1, 2, 0)
        return func(*args, **kwargs or {})
