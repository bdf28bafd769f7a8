"""Share the time of a run between checking, features, training and scoring."""

import math
import statistics
import time
from collections.abc import Callable

from taxoseg.training.records.checkpoint import Progress
from taxoseg.training.settings import Settings

_READING = 0.2  # of what is left, at most, for a pass over the files
_IMAGES_A_MINUTE = 20_000  # more than a run could train on, and few enough to keep track of quickly
_SCORING = 0.2  # of what is left after checking, at most
_FEATURES = 0.7  # of what is left for features and training, at most
_GROWTH = 2.2  # a transformer's cost grows with about this power of the side
_COSTS = (0.4, 3)  # the least and the most that an image may cost, against one of the usual size
_BREAK_EVEN = 400  # steps, after which a fine-tuned backbone has overtaken a frozen one
_STEP = 30  # predictions that a step of fine-tuning costs: 16 crops of half an image, forwards and backwards
_VALIDATING = 0.025  # of the run, for the curve of the validation score
_LAST_CHECK = 0.01  # of the run, for the validation and the checkpoint after the last step
_REPORTING = 0.015  # seconds for each image, besides the network
_HEAD = 0.08  # of the time that the whole network takes, for all but its backbone
_CLOSING = 3  # seconds to calibrate, write the files and exit


class Budget:
    """Deadlines on `time.monotonic()`. Without `minutes`, they are all None."""

    def __init__(self, minutes: float | None, started: float, folds: bool = False) -> None:
        self._features = _FEATURES * (0.75 if folds else 1)
        self.started = started
        self.most_images = max(round(_IMAGES_A_MINUTE * minutes), 1000) if minutes else None
        self.scoring: float | None = None
        self.training: float | None = None
        self._seconds_each = 0.0
        if minutes:
            self.scoring = started + 60 * minutes * 0.99 - _CLOSING

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self.started

    def note(self, progress: Progress) -> None:
        now = time.monotonic()
        progress.elapsed = self.elapsed
        progress.training_left, progress.scoring_left = (end and end - now for end in (self.training, self.scoring))

    def restore(self, progress: Progress) -> None:
        """Go on with the time that was left. What it took to get ready again doesn't count."""
        now = time.monotonic()
        self.started = now - progress.elapsed
        self.training, self.scoring = (left and now + left for left in (progress.training_left, progress.scoring_left))

    def share_for_reading(self) -> float | None:
        """When a pass over the files that begins now must end."""
        now = time.monotonic()
        return self.scoring and now + max(_READING * (self.scoring - now), 1)

    def choose_scale(self, seconds_each: float, train: int, val: int) -> tuple[float, float]:
        """A factor for the images' sides at which one pass over them fits, and the seconds for each at that size.

        Short runs shrink the images to see more of them. A head on frozen features stops improving after a few
        thousand steps, so long runs enlarge the images. They do so slowly, since prediction pays for the size too.
        """
        assert self.scoring
        left = max(self.scoring - time.monotonic(), 0)
        passes = (left - min(val * seconds_each, _SCORING * left)) * self._features / (train * seconds_each)
        cost = min(max(min(passes, passes ** (1 / 3)), _COSTS[0]), _COSTS[1])
        return cost ** (1 / _GROWTH), seconds_each * cost

    def fine_tuning_scale(self, seconds_each: float) -> float | None:
        """The largest factor for the images' sides at which fine-tuning has time to pay. None if it has not at 1."""
        assert self.scoring
        cost = (self.scoring - time.monotonic()) / (_BREAK_EVEN * _STEP * seconds_each)
        return min(cost, _COSTS[1]) ** (1 / _GROWTH) if cost >= 1 else None

    def reserve_scoring(self, seconds_each: float, images: int, passes: int) -> None:
        """`passes` is how many of the images must go through the backbone."""
        assert self.scoring
        left = self.scoring - time.monotonic()
        self._seconds_each = seconds_each
        self.scoring -= seconds_each  # for the report's own look at an image
        needed = 1.15 * (max(passes, _HEAD * images) * seconds_each + images * _REPORTING) + 1 + _LAST_CHECK * left
        self.training = self.scoring - max(min(needed, _SCORING * left), seconds_each)

    def images_to_validate(self, settings: Settings, validations: int, batch_size: int, images: int) -> int:
        """How many of the validation images to score each time during training."""
        if settings.patience:
            return images
        if self.training is not None:
            cost = self._seconds_each * (2 if settings.frozen else validations)
            return min(
                int(_VALIDATING * (self.training - self.started) / cost), 12 if settings.frozen else images, images
            )
        steps = settings.steps or 0
        affordable = 0 if settings.frozen else steps * batch_size // (50 * validations)
        return min(max(min(steps // 10, 12), affordable), images)

    def share_of_training(self, share: float) -> float | None:
        """When a model must be trained that may take this share of the time that is left."""
        now = time.monotonic()
        return self.training and now + (self.training - now) * share

    def features(self, first_pass: bool) -> float:
        """When to stop computing features. A new image is worth more time than another view of an old one."""
        if self.training is None:
            return math.inf
        return self.started + (self.training - self.started) * self._features * (1 if first_pass else 0.7)


def seconds_for(work: Callable[[], object]) -> float:
    """The usual time of a call. The first pays for warming up, which can take a hundred times as long."""
    work()
    times: list[float] = []
    while len(times) < 3 and sum(times) < 1:
        began = time.monotonic()
        work()
        times.append(time.monotonic() - began)
    return max(statistics.median(times), 1e-4)
