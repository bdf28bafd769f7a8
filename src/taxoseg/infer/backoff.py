"""Answer no more finely than the model is sure of (after Goren et al., NeurIPS 2024).

Start at the likeliest class and climb until a node's probability reaches a threshold. The root is
`unknown`. An answer is right if it is the true class or one of its ancestors.
"""

import math

import numpy as np

from taxoseg.card import Calibration
from taxoseg.errors import InputError
from taxoseg.taxonomy import VOID, Taxonomy


class Ladder:
    """For each class, the nodes from the top of the tree down to it. A short path repeats its class."""

    def __init__(self, taxonomy: Taxonomy) -> None:
        paths = [taxonomy.paths[leaf] for leaf in range(len(taxonomy))]
        self.rungs = np.array([path + path[-1:] * (taxonomy.depth - len(path)) for path in paths], np.int16)
        self.members = taxonomy.members()
        self._groups = self.members[len(taxonomy) :].T.astype(np.float32)

    def paths(self, p: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """From (n, classes) probabilities: the likeliest class's (n, depth) nodes, and their probabilities."""
        nodes = self.rungs[p.argmax(1)]
        return nodes, np.take_along_axis(np.hstack([p, p @ self._groups]), nodes, 1)

    def climb(self, winners: np.ndarray, odds: np.ndarray, threshold: float) -> np.ndarray:
        """Each pixel's answer, from its likeliest class and the (nodes + 1, ...) odds, whose last is their sum."""
        answers = np.full(winners.shape, VOID, np.int16)
        for rung in self.rungs.T:
            nodes = rung[winners]
            np.copyto(answers, nodes, where=np.take_along_axis(odds, nodes[None], 0)[0] >= threshold * odds[-1])
        return answers


def images_needed(max_error: float) -> int:
    """With fewer, the allowance for chance would use up more than half of the error."""
    return math.ceil(2 / max_error - 1 - 1e-9)


def threshold_for(calibration: Calibration | None, max_error: float) -> float:
    """The lowest threshold at which the expected error on a new image is at most `max_error`.

    This is conformal risk control (Angelopoulos et al., ICLR 2024) over images, since pixels aren't
    independent. With too few images it is a plain estimate, and no promise.
    """
    if not 0 < max_error < 1:
        raise InputError(f"--max-error is a share of pixels, between 0 and 1, such as 0.05; not {max_error}.")
    if calibration is None:
        raise InputError("This model has no calibration, as no validation pixel had a class. Train it with some.")
    errors, n = np.array(calibration.errors), calibration.images
    if n >= images_needed(max_error):
        errors = (n * errors + 1) / (n + 1)
    return calibration.thresholds[int(np.argmax(errors <= max_error))]


def shortfall(calibration: Calibration | None, max_error: float) -> str | None:
    """Why the error can't be promised, if it can't."""
    if calibration is None or calibration.images >= images_needed(max_error):
        return None
    return (
        f"The model was calibrated on {calibration.images} validation images, which is too few to promise an error "
        f"of {max_error:g}; that takes {images_needed(max_error)}. The threshold is only an estimate."
    )
