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
        box, truth = _pairs_in_groups(groups[matches.assigned], groups)
        overlap = iou(boxes.detach()[box], truths[truth]) * (truth != matches.assigned[box])
        best = overlap.new_zeros(len(boxes)).scatter_reduce(0, box, overlap, "amax")
        candidates = torch.where(overlap == best[box], truth, 0)
        neighbours = truths[truth.new_zeros(len(boxes)).scatter_reduce(0, box, candidates, "amax")]
        covered = intersection(boxes, neighbours) / (area(neighbours) + EPSILON)
        return (smooth_ln(covered, self.delta) * (best > 0)).mean()

    def _from_predictions(self, matches: Matches, groups: Tensor) -> Tensor:
        """RepBox: the mean over the overlapping pairs of predictions that aim at different truths."""
        boxes, assigned = matches.boxes, matches.assigned
        one, other = _pairs_in_groups(groups[assigned], groups[assigned])
        rivals = assigned[one] < assigned[other]
        one, other = one[rivals], other[rivals]
        touching = intersection(boxes.detach()[one], boxes.detach()[other]) > 0
        overlap = iou(boxes.index_select(0, one[touching]), boxes.index_select(0, other[touching]))
        return smooth_ln(overlap, self.delta).sum() / (len(overlap) + EPSILON)


def _pairs_in_groups(left: Tensor, right: Tensor) -> tuple[Tensor, Tensor]:
    """Every (i, j) with left[i] == right[j], without comparing the whole batch with itself."""
    ordered, order = right.sort(stable=True)
    starts = torch.searchsorted(ordered, left)
    counts = torch.searchsorted(ordered, left, right=True) - starts
    rows = torch.repeat_interleave(counts)
    first_of_row = counts.cumsum(0) - counts
    return rows, order[torch.arange(len(rows), device=rows.device) + (starts - first_of_row)[rows]]
