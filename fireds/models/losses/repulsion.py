"""The repulsion loss (Wang et al. 2018), as YOLO-AR adds it to the stock loss."""

import math

import torch
from torch import Tensor, nn

from fireds.models.losses.boxes import EPSILON, area, intersection, iou
from fireds.models.losses.targets import Matches


def smooth_ln(overlap: Tensor, delta: float) -> Tensor:
    # Clamped, or the branch that is not taken would still put NaN into the gradient at an overlap of 1.
    logarithmic = -torch.log1p(-overlap.clamp(max=delta))
    return torch.where(overlap <= delta, logarithmic, (overlap - delta) / (1 - delta) - math.log1p(-delta))


class RepulsionLoss(nn.Module):
    """alpha * RepGT + beta * RepBox. With `same_class`, fire is not pushed out of the smoke around it."""

    def __init__(self, alpha: float, beta: float, delta: float, same_class: bool) -> None:
        super().__init__()
        self.alpha, self.beta, self.delta, self.same_class = alpha, beta, delta, same_class

    def forward(self, matches: Matches) -> Tensor:
        truths = matches.truths
        if not len(matches.boxes):
            return matches.boxes.sum()
        groups = truths.images * (truths.classes.max() + 1) + truths.classes if self.same_class else truths.images
        return self.alpha * self._from_truths(matches, groups) + self.beta * self._from_predictions(matches, groups)

    def _from_truths(self, matches: Matches, groups: Tensor) -> Tensor:
        """RepGT: how much each prediction covers of the other truth that it overlaps most."""
        boxes, truths = matches.boxes, matches.truths.boxes
        ordered, order = groups.sort(stable=True)
        own = groups[matches.assigned]
        box, place = _pairs(torch.searchsorted(ordered, own), torch.searchsorted(ordered, own, right=True))
        truth = order[place]
        overlap = iou(_rows(boxes.detach(), box), _rows(truths, truth)) * (truth != matches.assigned[box])
        best = overlap.new_zeros(len(boxes)).scatter_reduce(0, box, overlap, "amax")
        candidates = torch.where(overlap == best[box], truth, 0)
        neighbours = truths[truth.new_zeros(len(boxes)).scatter_reduce(0, box, candidates, "amax")]
        covered = intersection(boxes, neighbours) / (area(neighbours) + EPSILON)
        return (smooth_ln(covered, self.delta) * (best > 0)).mean()

    def _from_predictions(self, matches: Matches, groups: Tensor) -> Tensor:
        """RepBox: the mean over the overlapping pairs of predictions that aim at different truths."""
        # In order of group and truth, a prediction's rivals run from the next truth's to the end of its group.
        keys, order = (groups[matches.assigned] * len(groups) + matches.assigned).sort(stable=True)
        boxes, own = matches.boxes[order], keys // len(groups)
        one, other = _pairs(torch.searchsorted(keys, keys, right=True), torch.searchsorted(own, own, right=True))
        touching = intersection(_rows(boxes.detach(), one), _rows(boxes.detach(), other)).nonzero()[:, 0]
        overlap = iou(_rows(boxes, one[touching]), _rows(boxes, other[touching]))
        return smooth_ln(overlap, self.delta).sum() / (len(overlap) + EPSILON)


def _pairs(starts: Tensor, ends: Tensor) -> tuple[Tensor, Tensor]:
    """Every (i, j) with starts[i] <= j < ends[i], so that the whole batch need not be compared with itself."""
    counts = ends - starts
    rows = torch.repeat_interleave(counts)
    return rows, torch.arange(len(rows), device=rows.device) + (ends - counts.cumsum(0)).index_select(0, rows)


def _rows(boxes: Tensor, indices: Tensor) -> Tensor:
    """boxes[indices], with each coordinate contiguous, which is several times faster to compute on."""
    return boxes.T.contiguous().gather(1, indices.expand(4, -1)).T
