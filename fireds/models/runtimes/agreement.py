"""How far an exported model's boxes are from torch's."""

from typing import NamedTuple

import numpy as np

_BEST_OF_EACH_CLASS = 10
_SMALLEST_SIDE = 32  # Below it, a box may move by as many pixels as one of this size.


class Difference(NamedTuple):
    score: float = 0.0
    box: float = 0.0  # How far an edge moved, as a share of the box's longer side.

    def within(self, limit: "Difference") -> bool:
        return self.score <= limit.score and self.box <= limit.box


FULL_PRECISION_LIMIT = Difference(score=0.005, box=0.01)
HALF_PRECISION_LIMIT = Difference(score=0.03, box=0.03)


def difference(expected: np.ndarray, actual: np.ndarray, limit: Difference, is_ranking: bool) -> Difference:
    """The worst among the best candidates, whatever their scores, so that a picture with no fire is a test too.

    Both are (4 + classes, candidates), in any order. A ranking holds only the best few hundred.
    """
    if expected.shape != actual.shape or not np.isfinite(actual).all():
        return Difference(np.inf, np.inf)
    score_errors = np.abs(np.sort(expected[4:]) - np.sort(actual[4:]))[:, -_BEST_OF_EACH_CLASS:]
    # Near the end of a ranking, rounding decides which boxes are in it.
    floor = 2 * expected[4:].max(axis=0).min() if is_ranking else 0
    wanted, offered, box_errors = _corners(expected), _corners(actual), [0.0]
    for scores, actual_scores in zip(expected[4:], actual[4:], strict=True):
        for place in np.argsort(scores)[-_BEST_OF_EACH_CLASS:]:
            if scores[place] > floor:
                alike = np.abs(actual_scores - scores[place]) <= limit.score
                moved = np.abs(offered[alike] - wanted[place]).max(axis=1).min(initial=np.inf)
                box_errors.append(moved / max(*expected[2:4, place], _SMALLEST_SIDE))
    return Difference(float(score_errors.max()), float(max(box_errors)))


def _corners(candidates: np.ndarray) -> np.ndarray:
    centres, sizes = candidates[:2].T, candidates[2:4].T
    return np.hstack([centres - sizes / 2, centres + sizes / 2])
