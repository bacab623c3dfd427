"""Whether two images' labels say the same, once one picture is laid over the other."""

import operator
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

SAME_BOX_IOU = 0.5
_SLIVER = 0.2


class Box(NamedTuple):
    """From -1 to 1 across the picture."""

    label: str
    x1: float
    y1: float
    x2: float
    y2: float

    @property
    def area(self) -> float:
        return max(self.x2 - self.x1, 0) * max(self.y2 - self.y1, 0)

    def within(self, other: "Box") -> "Box":
        return Box(
            self.label, max(self.x1, other.x1), max(self.y1, other.y1), min(self.x2, other.x2), min(self.y2, other.y2)
        )

    def iou(self, other: "Box") -> float:
        shared = self.within(other).area
        return shared / (self.area + other.area - shared) if shared else 0.0


FRAME = Box("", -1, -1, 1, 1)


def disputed(own: Sequence[Box], other: Sequence[Box], transform: np.ndarray) -> list[Box]:
    """The boxes without a partner, when the transform brings the other image's boxes into this one.

    Rotating a picture inflates its boxes. Between two rotated versions both are inflated already, so the boxes may
    agree either way.
    """
    alone = unmatched(own, _moved(other, transform, inflate=True))
    return alone and min(alone, unmatched(own, _moved(other, transform, inflate=False)), key=len)


def _moved(boxes: Sequence[Box], transform: np.ndarray, inflate: bool) -> list[Box]:
    """Cut to the frame; boxes that all but leave it are left out."""
    (xx, xy, x0), (yx, yy, y0), _ = transform.tolist()
    combine = operator.add if inflate else max
    result = []
    for label, x1, y1, x2, y2 in boxes:
        x, y, half_width, half_height = (x1 + x2) / 2, (y1 + y2) / 2, (x2 - x1) / 2, (y2 - y1) / 2
        x, y = xx * x + xy * y + x0, yx * x + yy * y + y0
        across = combine(abs(xx) * half_width, abs(xy) * half_height)
        down = combine(abs(yx) * half_width, abs(yy) * half_height)
        whole = Box(label, x - across, y - down, x + across, y + down)
        if (seen := whole.within(FRAME)).area > _SLIVER * whole.area:
            result.append(seen)
    return result


def unmatched(first: Sequence[Box], second: Sequence[Box]) -> list[Box]:
    """The boxes of either side that are left after matching them one to one, best overlap first."""
    overlaps = [(a.iou(b), i, j) for i, a in enumerate(first) for j, b in enumerate(second) if a.label == b.label]
    left, right = dict(enumerate(first)), dict(enumerate(second))
    for iou, i, j in sorted(overlaps, reverse=True):
        if iou >= SAME_BOX_IOU and i in left and j in right:
            del left[i], right[j]
    return [*left.values(), *right.values()]
