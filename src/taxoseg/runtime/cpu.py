"""Ways to predict faster on a CPU. Figures are from two cores of a Zen 5."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from taxoseg.common.threads import ahead

_FEWEST_TOKENS, _MOST_TOKENS = 128, 8192
_CACHED_SCORES = 1 << 20


def two_at_a_time[A, B](function: Callable[[A], B], items: Iterable[A]) -> Iterator[B]:
    """Like `map`, with two calls under way that each have half of torch's threads, if those can be halved.

    Threads that share one pass wait for each other after every layer, and the longer while files are read and written.
    """
    half, odd = divmod(threads := torch.get_num_threads(), 2)
    if odd:
        yield from map(function, items)
        return

    def take_half() -> None:
        torch.get_num_threads()  # A thread's first use of torch resets its count.
        torch.set_num_threads(half)

    try:
        yield from ahead(function, items, 2, take_half)
    finally:
        torch.set_num_threads(threads)  # The last count that was set is the one that new threads get.


class HeadByHead(TorchFunctionMode):
    """Compute plain attention in bf16, as many heads at a time as the cache has room for.

    torch's fused kernel doesn't use the bf16 instructions and its matrix product does: 14 ms against 6 for a layer of
    DINOv2-S on 1,200 tokens.
    """

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is not F.scaled_dot_product_attention or len(args) != 3:
            return func(*args, **kwargs)
        query, key, value = args
        plain = not any(isinstance(option, Tensor) or option for option in kwargs.values())
        alike = query.ndim == 4 and query.shape[:2] == key.shape[:2]
        if not (plain and alike and _FEWEST_TOKENS <= key.shape[2] <= _MOST_TOKENS):
            return func(*args, **kwargs)
        heads, scale = max(_CACHED_SCORES // (query.shape[2] * key.shape[2]), 1), query.shape[3] ** -0.5
        out = value.new_empty(len(query), query.shape[2], query.shape[1], value.shape[3]).transpose(1, 2)
        for item in zip(query, key, value, out):
            for q, k, v, into in zip(*(x.split(heads) for x in item)):
                into.copy_(torch.baddbmm(q.new_empty(()), q, k.mT, beta=0, alpha=scale).softmax(-1) @ v)
        return out


def convolves_faster() -> bool:
    """Whether `LinearAsConvolution` pays. Without AVX-512, as on a Zen 3, it is a few percent slower."""
    return torch.backends.mkl.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"


class LinearAsConvolution(TorchFunctionMode):
    """Compute a linear layer over tokens as a 1x1 convolution.

    In fp32, torch gives the one to MKL and the other to oneDNN, and only oneDNN uses AVX-512 on AMD's CPUs: 10.7 ms
    against 4.8 for the widest layer of DINOv2-S on 1,200 tokens. In bf16 it saves about 5% of a whole pass.
    """

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is F.linear and not kwargs and args[0].ndim == 3 and args[0].shape[1] >= _FEWEST_TOKENS:
            tokens, weight, *bias = args
            if weight.ndim == 2:
                return F.conv2d(tokens[None].permute(0, 3, 1, 2), weight[..., None, None], *bias)[0].permute(1, 2, 0)
        return func(*args, **kwargs or {})
