"""Optimisers, and the learning rate along the schedule."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from taxoseg.models.network import Network
from taxoseg.runtime.hardware import Hardware
from taxoseg.training.objective import Objective, rename_old_tensors
from taxoseg.training.plan import OptimiserPlan

_A, _B, _C = 3.4445, -4.775, 2.0315  # of the polynomial that each Newton-Schulz step applies to the singular values


class Muon(torch.optim.Optimizer):
    """Momentum, orthogonalised (Jordan et al., 2024), and scaled to take AdamW's rates (Liu et al., 2025).

    torch's own takes no convolutions, and always works in bf16, which many CPUs only emulate.

    A parameter group's "blocks" is the `groups` of its convolutions. Each block is a linear map of its own, and is
    orthogonalised alone, so that one block's gradient never moves another's weights.
    """

    _step_supports_amp_scaling = True  # GradScaler then sets `found_inf`, and doesn't wait for the device to read it.

    def __init__(self, groups: Iterable[dict[str, Any]], dtype: torch.dtype) -> None:
        super().__init__(groups, {})
        self.dtype = dtype

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        overflowed = self.found_inf > 0 if hasattr(self, "found_inf") else None
        for group in self.param_groups:
            for weight in group["params"]:
                if weight.grad is None:
                    continue
                if not (state := self.state[weight]):
                    state["momentum"] = torch.zeros_like(weight)
                grad = weight.grad if overflowed is None else state["momentum"].where(overflowed, weight.grad)
                update = grad.lerp(state["momentum"].lerp_(grad, 0.1), 0.9).to(self.dtype).flatten(1)
                update = update.unflatten(0, (group["blocks"], -1)).squeeze(0)
                rate = group["lr"] * 0.2 * max(update.shape[-2:]) ** 0.5
                moved = weight if overflowed is None else weight.clone()
                moved.mul_(1 - group["lr"] * group["weight_decay"])
                moved.sub_(_orthogonalise(update).reshape(weight.shape), alpha=rate)
                if overflowed is not None:
                    weight.copy_(weight.where(overflowed, moved))


def _orthogonalise(matrix: Tensor) -> Tensor:
    """Push all singular values of a matrix, or of each in a stack, towards one with five Newton-Schulz steps."""
    if matrix.shape[-2] > matrix.shape[-1]:
        return _orthogonalise(matrix.mT).mT
    x = matrix / (matrix.norm(dim=(-2, -1), keepdim=True) + 1e-7)
    if x.is_cpu and x.dtype == torch.float32 and x.shape[-1] >= 4 * x.shape[-2]:
        return _all_steps(x @ x.mT) @ x
    for _ in range(5):
        x = _addmm(x, _polynomial(x @ x.mT), x, beta=_A)
    return x


def _all_steps(gram: Tensor) -> Tensor:
    """The five steps as one square matrix, so that a wide matrix takes part in two products in place of ten.

    That is three times as fast for a 3x3 kernel. It would magnify the rounding errors of bf16 or TF32 too much.
    """
    identity = torch.eye(gram.shape[-1])
    total = step = _polynomial(gram).add_(identity, alpha=_A)
    for _ in range(4):
        gram = step @ gram @ step
        step = _polynomial(gram).add_(identity, alpha=_A)
        total = step @ total
    return total


def _polynomial(gram: Tensor) -> Tensor:
    return _addmm(gram, gram, gram, beta=_B, alpha=_C)


def _addmm(x: Tensor, left: Tensor, right: Tensor, beta: float, alpha: float = 1) -> Tensor:
    return (torch.addmm if x.ndim == 2 else torch.baddbmm)(x, left, right, beta=beta, alpha=alpha)


def _hidden_kernels(network: Network) -> dict[Tensor, int]:
    """The weights that Muon takes, with their numbers of groups.

    It leaves out the backbone and thin kernels. It also leaves out the layers that give logits, whose rows are
    separate classes, as its authors advise.
    """
    others = {*network.backbone.modules(), *network.output_layers()}
    convs = (module for module in network.modules() if isinstance(module, nn.Conv2d) and module not in others)
    return {conv.weight: conv.groups for conv in convs if min(conv.weight.shape[:2]) >= 16}


class Optimiser:
    """Steps every trainable parameter of the objective at the rate that the run's progress calls for."""

    def __init__(self, objective: Objective, plan: OptimiserPlan, hardware: Hardware) -> None:
        self.plan, self._scaler = plan, objective.scaler
        self._order = (0, 2, 3, 1) if hardware.layout == torch.channels_last else (0, 1, 2, 3)
        # These are the names that a checkpoint holds, whether or not some modules are wrapped for recomputation.
        stored = {id(p): name for name, p in reversed(objective.state_dict(keep_vars=True).items())}
        named = [(stored[id(p)], p) for p in objective.parameters() if p.requires_grad]
        self._views = {name: (parameter, self._as_laid_out(parameter.detach())) for name, parameter in named}
        blocks = {name: int(m[1]) + 1 for name, _ in named if (m := re.search(r"backbone.*?\.blocks\.(\d+)\.", name))}
        top = max(blocks.values(), default=0)
        hidden = _hidden_kernels(objective.network) if plan.optimiser == "muon" else {}
        groups: dict[tuple[int, float, float], list[Tensor]] = {}
        for name, parameter in named:
            scale = 1.0
            if ".backbone." in name:
                depth = blocks.get(name, top if ".norm." in name else 0)
                scale = plan.backbone_lr * (plan.layer_decay or 1) ** (top - depth)
            decay = plan.weight_decay if parameter.ndim in (2, 4) or plan.optimiser == "sgd" else 0
            groups.setdefault((hidden.get(parameter, 0), scale, decay), []).append(self._views[name][1])
        muon, plain = (
            [
                {"params": ps, "scale": scale, "weight_decay": decay, "blocks": count}
                for (count, scale, decay), ps in groups.items()
                if bool(count) == wanted
            ]
            for wanted in (True, False)
        )
        self.parts: list[torch.optim.Optimizer] = [
            torch.optim.SGD(plain, momentum=0.9, fused=True)
            if plan.optimiser == "sgd"
            else torch.optim.AdamW(plain, betas=(0.9, 0.99), fused=True)
        ]
        if muon:
            self.parts.append(Muon(muon, torch.bfloat16 if hardware.bf16 else torch.float32))
        if plan.optimiser == "sgd" and hardware.fp16:  # If its first step overflows, fused SGD leaves these unset.
            for _, view in self._views.values():
                self.parts[0].state[view]["momentum_buffer"] = torch.zeros_like(view)

    def _as_laid_out(self, x: Tensor) -> Tensor:
        """A kernel as it lies in memory. On a CPU, torch's fused optimisers copy any gradient that isn't contiguous."""
        return x.permute(self._order) if x.ndim == 4 else x

    def state(self) -> dict[str, Tensor]:
        """In the parameters' own shapes."""
        return {
            f"{name}/{key}": value.movedim((0, 1, 2, 3), self._order) if value.ndim == 4 else value
            for name, (_, view) in self._views.items()
            for part in self.parts
            for key, value in part.state.get(view, {}).items()
        }

    def restore(self, state: Mapping[str, Tensor]) -> None:
        """Each tensor gets its parameter's memory layout back, which the fused kernels rely on."""
        owners = {view: part for part in self.parts for group in part.param_groups for view in group["params"]}
        rename_old_tensors(state := dict(state))
        for path, value in state.items():
            name, _, key = path.rpartition("/")
            view = self._views[name][1]
            if key == "momentum" and not isinstance(owners[view], Muon):
                continue  # Muon once had this layer. AdamW starts afresh on it, which its bias correction allows for.
            laid_out = torch.empty_like(view if value.ndim else value, device=view.device)
            owners[view].state[view][key] = laid_out.copy_(self._as_laid_out(value))

    def rate(self, progress: float) -> float:
        """A linear warm-up, then polynomial decay to zero. `progress` runs from 0 to 1."""
        warmup = self.plan.warmup
        share = progress / warmup if progress < warmup else ((1 - progress) / (1 - warmup)) ** self.plan.power
        return self.plan.lr * share

    def step(self, progress: float) -> None:
        rate = self.rate(progress)
        for parameter, view in self._views.values():
            view.grad, parameter.grad = None if parameter.grad is None else self._as_laid_out(parameter.grad), None
        for part in self.parts:
            for group in part.param_groups:
                group["lr"] = rate * group["scale"]
            self._scaler.unscale_(part)
            self._scaler.step(part)  # which changes nothing if a gradient has overflowed
            part.zero_grad()
        self._scaler.update()
