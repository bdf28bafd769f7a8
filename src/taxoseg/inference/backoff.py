"""Answer no more finely than the model is sure of (after Goren et al., NeurIPS 2024).

Start at the likeliest class and climb until a node's probability reaches a threshold. The root is
`unknown`. An answer is right if it is the true class or one of its ancestors.
"""

import math

import numpy as np

from taxoseg.common.errors import InputError
from taxoseg.inference.metadata import Calibration
from taxoseg.taxonomy.tree import VOID, Taxonomy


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
        """Each pixel's answer, from its likeliest class and the odds of that class, of each group, and of all."""
        answers, needed = np.full(winners.shape, VOID, np.int16), threshold * odds[-1]
        for rung in self.rungs.T:
            places = np.maximum(rung - len(self.rungs) + 1, 0)
            own = np.take_along_axis(odds, places.take(winners)[None], 0)[0] if places.any() else odds[0]
            np.copyto(answers, rung.take(winners), where=own >= needed)
        return answers


def groups_needed(max_error: float) -> int:
    """With fewer independent groups of images, the allowance for chance would use up more than half of the error."""
    return math.ceil(2 / max_error - 1 - 1e-9)


def threshold_for(calibration: Calibration | None, max_error: float) -> float:
    """The lowest threshold at which the expected error on new images is at most `max_error`.

    This is conformal risk control (Angelopoulos et al., ICLR 2024) over groups of related images, since neither pixels
    nor a video's frames are independent. With too few groups its bound would refuse to answer at all, so a margin takes
    its place: the validation error must be under half of `max_error`, and under a quarter with a single group.
    """
    if not 0 < max_error < 1:
        raise InputError(f"--max-error is a share of pixels, between 0 and 1, such as 0.05; not {max_error}.")
    if calibration is None:
        raise InputError(
            "This model has no calibration, which takes validation images with whole masks. Train it with some."
        )
    n = calibration.independent
    allowed = max(max_error - (1 - max_error) / n, max_error / (2 + 2 / math.sqrt(n)))
    return calibration.thresholds[int(np.argmax(np.array(calibration.errors) <= allowed))]


def shortfall(calibration: Calibration | None, max_error: float) -> str | None:
    """Why the threshold is a cautious one, if it is."""
    if calibration is None or calibration.independent >= groups_needed(max_error):
        return None
    return (
        f"A proven bound on an error of {max_error:g} takes {groups_needed(max_error)} independent validation images, "
        f"and this model had {calibration.independent}. So it keeps a wide margin, and backs off more than it may need "
        "to. Training with --folds calibrates on all the images."
    )
