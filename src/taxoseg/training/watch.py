"""Score a few validation images while a network trains, for the curve in the report."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor

from taxoseg.card import Card
from taxoseg.data.example import Example
from taxoseg.infer.model import Model
from taxoseg.metrics import Confusion
from taxoseg.nn.engine import TorchEngine
from taxoseg.nn.hardware import Hardware
from taxoseg.nn.network import Network
from taxoseg.training.folder import Log
from taxoseg.training.sampling import varied_order

_CHECKS = (0.1, 0.25, 0.45, 0.7)  # of the schedule, and then at its end


class _LiveEngine(TorchEngine):
    """Runs the network that is being trained, not a copy. A frozen backbone is run once for each image."""

    def __init__(self, network: Network, card: Card, hardware: Hardware, frozen: bool) -> None:
        self.network, self.card, self.hardware, self.graph = network, card, hardware, None
        self._taps: dict[int, list[Tensor]] | None = {} if frozen and not card.framing.window else None

    def run_backbone(self, pixels: np.ndarray, image: Tensor) -> list[Tensor] | None:
        if self._taps is None:
            return None
        if (key := hash(pixels.tobytes())) not in self._taps:
            self._taps[key] = self.network.backbone(self.network.normalise(image))
        return self._taps[key]


class Watch:
    """It changes nothing in the network, and draws no random number, so a run is the same without it."""

    def __init__(
        self,
        network: Network,
        card: Card,
        hardware: Hardware,
        frozen: bool,
        val: Sequence[Example],
        images: int,
        log: Log,
    ) -> None:
        self._network, self._log = network, log
        self._model = Model(_LiveEngine(network, card, hardware, frozen))
        self._examples = varied_order(val, 0)[:images]
        self._due = list(_CHECKS)

    def after(self, step: int, progress: float) -> None:
        if self._due and progress >= self._due[0] and step >= 10:
            self._due = [due for due in self._due if due > progress]
            self.check(step)

    def check(self, step: int) -> None:
        if not self._examples:
            return
        confusion = Confusion(self._model.taxonomy)
        self._network.eval()
        for example in self._examples:
            confusion.add(example.labels(), self._model.parse(example.pixels(self._model.card.bands)).labels)
        self._network.train()
        self._log(step=step, sample_miou=confusion.scores()["miou"], images=len(self._examples))
