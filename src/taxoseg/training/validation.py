"""Validate a network while it trains, and keep its best weights."""

import math
from collections.abc import Sequence

import numpy as np
from torch import Tensor

from taxoseg.common.console import say
from taxoseg.common.process_group import ProcessGroup
from taxoseg.data.example import Example
from taxoseg.evaluation.metrics import Confusion
from taxoseg.inference.metadata import ModelMetadata
from taxoseg.inference.model import Model
from taxoseg.models.engine import TorchEngine
from taxoseg.models.network import Network
from taxoseg.runtime.distributed import copy_from_main
from taxoseg.runtime.hardware import Hardware
from taxoseg.training.average import changing
from taxoseg.training.batches.sampling import varied_order
from taxoseg.training.plan import ValidationPlan
from taxoseg.training.records.checkpoint import Progress
from taxoseg.training.records.log import Log
from taxoseg.training.sparse.marks import only_marks

_KEPT_MAPS = 32  # images
_FEWEST_PIXELS = 2000  # labelled, on which to choose between weights; a few scribbles would choose by chance
_CHANCE = 0.1  # how far one image's mIoU may flatter one set of weights over another


class LiveEngine(TorchEngine):
    """Runs the network that is being trained, not a copy. A frozen backbone is run once for the first few images."""

    def __init__(self, network: Network, metadata: ModelMetadata, hardware: Hardware, frozen: bool) -> None:
        self.network, self.metadata, self.hardware, self.graph = network, metadata, hardware, None
        self._feature_maps: dict[int, list[Tensor]] | None = {} if frozen else None

    def run_backbone(self, pixels: np.ndarray, image: Tensor) -> list[Tensor] | None:
        if self._feature_maps is None:
            return None
        if (key := hash(pixels.tobytes())) not in self._feature_maps and len(self._feature_maps) < _KEPT_MAPS:
            self._feature_maps[key] = self.network.backbone(self.network.normalise(image))
        return self._feature_maps.get(key)


class Validator:
    """It changes no weight, and draws no random number, so training takes the same course without it."""

    def __init__(
        self,
        engine: LiveEngine,
        val: Sequence[Example],
        plan: ValidationPlan,
        progress: Progress,
        log: Log,
        processes: ProcessGroup,
    ) -> None:
        self._network, self._model, self._plan = engine.network, Model(engine), plan
        self._examples = varied_order(val, 0)[: plan.val_images]
        marked = sum(count for example in self._examples for node, count in example.counts().items() if node >= 0)
        self._decisive = marked >= _FEWEST_PIXELS and not only_marks(val)
        self._whole = len(self._examples) == len(val)
        self._checks, self._log, self._processes = progress.checks, log, processes
        self.best: dict[str, Tensor] = {}

    def check_if_due(self, step: int, share: float) -> None:
        count, before = self._plan.validations, self._checks[-1][1] if self._checks else 0
        if int(share * count) > int(before * count) and step >= 10:
            self.check(step, share)

    def check(self, step: int, share: float) -> None:
        copy_from_main(list(self._network.buffers()), self._processes)  # each process has running statistics of its own
        if not self._examples or (self._checks and self._checks[-1][0] == step):
            return
        miou = self._score()
        self._log(step=step, sample_miou=miou, images=len(self._examples))
        self._checks.append((step, share, miou or 0))
        if self._leader() == len(self._checks) - 1:
            tensors = changing(self._network, self._plan.frozen)
            self.best = {name: tensor.to("cpu", copy=True) for name, tensor in tensors.items()}

    @property
    def out_of_patience(self) -> bool:
        patience = self._plan.patience
        return bool(patience and self._decisive and self._checks and len(self._checks) - 1 - self._leader() >= patience)

    def keep_best(self, last_step: int) -> int:
        """Put the best weights into the network, and give their step.

        On a sample of the validation images, the last weights stay unless others lead by more than chance.
        """
        if not self._checks or not self._decisive:
            return last_step
        (step, _, best), last = self._checks[self._leader()], self._checks[-1][2]
        if best - last <= (0 if self._whole else _CHANCE / math.sqrt(len(self._examples))):
            return last_step
        self._network.load_state_dict(self.best, strict=False)
        say(f"Keeping the weights of step {step:,}, which scored {best:.1%}; the last scored {last:.1%}.")
        return step

    def _leader(self) -> int:
        return int(np.argmax([score for _, _, score in self._checks]))

    def _score(self) -> float | None:
        confusion = Confusion(self._model.taxonomy)
        modes = {module: module.training for module in self._network.modules()}
        self._network.eval()
        for example in self._processes.share(self._examples):
            confusion.add(example.labels(), self._model.parse_example(example).labels)
        for module, training in modes.items():
            module.training = training
        confusion.counts += sum(self._processes.others(lambda: confusion.counts))
        return confusion.miou_of_true_classes()
