"""Distillation: a trained model's probabilities as a second target, and its answers as labels where there are none."""

import numpy as np
from torch import nn

from taxoseg.data.example import Example
from taxoseg.errors import InputError, some
from taxoseg.infer.model import Model
from taxoseg.infer.upsample import resize_maps, softmax
from taxoseg.nn.layers import resize
from taxoseg.taxonomy import VOID, Taxonomy
from taxoseg.training.augment import PADDING
from taxoseg.training.losses import masked_mean
from taxoseg.training.method import Losses, Pass, Setup

TEACHER_STRIDE = 4
_SOFTENING = 2  # Hinton et al. (2015)


class Teacher:
    """Its classes are matched to the student's by name. They may be finer, or more."""

    def __init__(self, model: Model, taxonomy: Taxonomy, name: str) -> None:
        self._model, self._into = model, model.taxonomy.into(taxonomy)
        self._into[self._into >= len(taxonomy)] = VOID
        self._members = (self._into[: len(model.taxonomy), None] == np.arange(len(taxonomy))).astype(np.float32)
        if missing := [name for name, known in zip(taxonomy, self._members.any(0)) if not known]:
            raise InputError(
                f"The teacher {name} doesn't know the classes {some(map(repr, missing))}. Train it on this data first."
            )

    def answer(self, example: Example, shape: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
        """The example's labels, or else the teacher's; and log-probabilities for the image at `shape`."""
        scene = self._model.parse_example(example)
        logits = resize_maps(scene.logits, (shape[0] // TEACHER_STRIDE, shape[1] // TEACHER_STRIDE))
        log_p = np.log(softmax(logits / scene.temperature) @ self._members + 1e-12).astype(np.float16)
        return self._into[scene.labels].astype(np.int16) if example.unlabelled else example.labels(), log_p


class TeacherLoss(nn.Module):
    def __init__(self, setup: Setup) -> None:
        super().__init__()
        self.weight = setup.settings.teacher_weight * _SOFTENING**2

    def forward(self, step: Pass) -> Losses:
        assert step.taught is not None
        grid = step.taught.shape[2:]
        own = resize(step.output.logits.float(), grid).contiguous()
        log_p, log_q = ((logits / _SOFTENING).log_softmax(1) for logits in (step.taught.contiguous(), own))
        divergence = (log_p.exp() * (log_p - log_q)).sum(1)
        return {"teacher": self.weight * masked_mean(divergence, step.labels_at(grid) != PADDING)}
