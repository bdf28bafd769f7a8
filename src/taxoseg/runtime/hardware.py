"""Choose a device and a precision, and get the most from them."""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from taxoseg.common.process import is_own_process, keep_freed_memory
from taxoseg.runtime.cpu import HeadByHead, LinearAsConvolution, convolves_faster
from taxoseg.runtime.devices import find_device

# cuDNN's attention, which recent cards prefer, builds a plan for each new shape, and images keep their own shapes.
_ATTENTION = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
_ONE_THREAD = threading.RLock()  # MPS can abort on ops from two threads, and CUDA's switches are the whole process's.


@dataclass(frozen=True)
class Hardware:
    """A device, and the 16-bit type that autocast uses on it, if any. All that differs between devices is here."""

    device: torch.device
    bf16: bool
    fp16: bool = False

    @property
    def kind(self) -> str:
        return self.device.type

    @property
    def is_cpu(self) -> bool:
        return self.kind == "cpu"

    @property
    def dtype(self) -> torch.dtype:
        return torch.bfloat16 if self.bf16 else torch.float16 if self.fp16 else torch.float32

    @property
    def precision(self) -> str:
        return "bf16" if self.bf16 else "fp16" if self.fp16 else "fp32"

    @property
    def layout(self) -> torch.memory_format:
        """MPS's batch norm has crashed on channels-last memory, and has given wrong gradients."""
        return torch.contiguous_format if self.kind == "mps" else torch.channels_last

    def __str__(self) -> str:
        name = torch.cuda.get_device_name(self.device) if self.device.type == "cuda" else self.kind.upper()
        return f"{name}{f' ({torch.get_num_threads()} threads)' if self.is_cpu else ''}, {self.precision}"

    def place[M: nn.Module](self, module: M) -> M:
        if not all(getattr(part, "channels_last", True) for part in module.modules()):
            return module.to(self.device)
        return module.to(self.device, memory_format=self.layout)  # type: ignore[call-overload]

    def as_maps(self, x: Tensor) -> Tensor:
        """(B, H, W, channels) as (B, channels, H, W), in this device's layout."""
        maps = x.permute(0, 3, 1, 2)
        return maps if self.layout == torch.channels_last else maps.contiguous()

    def staged(self, x: Tensor) -> Tensor:
        """A host's tensor in memory from which `upload` need not wait. Any thread may call it."""
        if self.device.type != "cuda":
            return x
        if threading.current_thread() is not threading.main_thread():
            torch.cuda.set_device(self.device)  # or it would start a context on the first card
        return x.pin_memory()

    def upload(self, x: Tensor) -> Tensor:
        return x.to(self.device, non_blocking=self.device.type == "cuda")

    def download(self, x: Tensor) -> Tensor:
        """A copy on the host, which may be read only after `wait`."""
        return x.to("cpu", non_blocking=self.device.type == "cuda")

    def wait(self) -> None:
        if self.device.type == "cuda":
            torch.cuda.synchronize(self.device)
        elif self.device.type == "mps":
            torch.mps.synchronize()

    def free_memory(self) -> float | None:
        """The bytes that a GPU has room for."""
        if self.device.type == "cuda":
            torch.cuda.empty_cache()
            return torch.cuda.mem_get_info(self.device)[0]
        if self.device.type == "mps":
            return torch.mps.recommended_max_memory() - torch.mps.current_allocated_memory()
        return None

    def autocast(self) -> torch.autocast:
        if self.dtype == torch.float32:
            return torch.autocast("cpu", torch.bfloat16, enabled=False)
        return torch.autocast(self.device.type, self.dtype)

    def training(self) -> AbstractContextManager[object]:
        """For a forward and a backward pass. Crops have one shape, so it pays to search for cuDNN's best kernels."""
        return _cudnn(benchmark=True) if self.kind == "cuda" else nullcontext()

    def alone(self) -> AbstractContextManager[object]:
        """Keeps other threads' predictions off a GPU meanwhile."""
        return nullcontext() if self.is_cpu else _ONE_THREAD

    @contextmanager
    def inference(self) -> Iterator[None]:
        with ExitStack() as stack:
            stack.enter_context(self.alone())
            stack.enter_context(torch.no_grad())
            stack.enter_context(self.autocast())
            if self.kind == "cuda":
                stack.enter_context(_cudnn(benchmark=False))
                stack.enter_context(sdpa_kernel(_ATTENTION))
            if self.is_cpu and self.bf16:
                stack.enter_context(HeadByHead())
            if self.is_cpu and convolves_faster():
                stack.enter_context(LinearAsConvolution())
            yield


def choose_hardware(device: str = "auto", precision: str = "auto", training: bool = False) -> Hardware:
    """Only `training`, or a process that is our own, changes the process's allocator or its current GPU."""
    ours = training or is_own_process()
    found = find_device(device, ours)
    if found.type == "cuda" and ours:
        torch.cuda.set_device(found)
    if found.type == "cpu" and ours:
        keep_freed_memory()
    precision = _fastest_precision(found) if precision == "auto" else precision
    return Hardware(found, precision == "bf16", precision == "fp16")


def _fastest_precision(device: torch.device) -> str:
    """An emulated 16-bit type is slower than fp32."""
    if device.type == "cuda":
        major = torch.cuda.get_device_capability(device)[0]
        no_tensor_cores = major < 7 or "GTX 16" in torch.cuda.get_device_name(device)
        return "bf16" if major >= 8 else "fp32" if no_tensor_cores else "fp16"
    native = device.type == "cpu" and (torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported())
    return "bf16" if native else "fp32"


def _cudnn(benchmark: bool) -> AbstractContextManager[None]:
    """Without TF32, so that fp32 means the same in convolutions as in matrix products, and as on a CPU."""
    cudnn = torch.backends.cudnn
    repeatable = cudnn.deterministic or torch.are_deterministic_algorithms_enabled()
    return cudnn.flags(cudnn.enabled, benchmark and not repeatable, deterministic=repeatable, allow_tf32=False)
