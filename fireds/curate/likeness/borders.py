"""What editing adds around a picture: bars, and the corners that a rotation leaves. Neither is part of the scene."""

import cv2
import numpy as np

from fireds.media.thumbnails import THUMBNAIL_SIDE

_SIDE = THUMBNAIL_SIDE
_BAR_DEVIATION = 3.0
_SMALLEST_CONTENT = 16
_FILL_TOLERANCE = 10
_SMALLEST_HULL = 0.25
_LARGEST_HULL = 0.985
_SOLID_SHARE = 0.8
_NEIGHBOURHOOD = np.ones((3, 3), np.uint8)
# An outline is the farthest point in each of these directions, which lie closest together near the frame's sides.
_ANGLES = np.radians([quarter + offset for quarter in range(0, 360, 90) for offset in (1, 12, 45, 78, 89)])
_DIRECTIONS = np.column_stack([np.cos(_ANGLES), np.sin(_ANGLES)])
WHOLE_OUTLINE = (_DIRECTIONS > 0) * (_SIDE - 1)


def content_span(grey: np.ndarray) -> tuple[int, int, int, int]:
    """Left, top, right and bottom of what lies between uniform bars, in pixels."""
    left, right = _span(grey, axis=0)
    top, bottom = _span(grey[:, left:right], axis=1)
    if (left, right) == (0, _SIDE) and bottom - top < _SIDE:
        left, right = _span(grey[top:bottom], axis=0)
    return left, top, right, bottom


def may_have_border(greys: np.ndarray) -> np.ndarray:
    """A quick test of many pictures, which spares most of them the two exact ones."""
    edges = np.stack([greys[:, 0], greys[:, -1], greys[:, :, 0], greys[:, :, -1]], axis=1).astype(np.float32)
    deviations = np.abs(edges - edges.mean(axis=2, keepdims=True)).mean(axis=2)
    corners = np.sort(edges[:, :2, [0, -1]].reshape(-1, 4), axis=1)
    return (deviations.min(axis=1) <= _BAR_DEVIATION) | (corners[:, 3] - corners[:, 0] <= 2 * _FILL_TOLERANCE)


def scene_outline(grey: np.ndarray) -> np.ndarray | None:
    """The corners of a picture that was padded or rotated on a plain ground; None for any other picture."""
    corners = sorted(grey[:: _SIDE - 1, :: _SIDE - 1].ravel().tolist())
    if corners[3] - corners[0] > 2 * _FILL_TOLERANCE:
        return None
    contrast = cv2.absdiff(grey, np.full_like(grey, corners[1]))
    _, differs = cv2.threshold(contrast, _FILL_TOLERANCE, 1, cv2.THRESH_BINARY)
    # Eroding removes JPEG's ringing, and the blended pixels along the border with it.
    inside = cv2.erode(differs, _NEIGHBOURHOOD)
    outlines, _ = cv2.findContours(inside, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    if not outlines:
        return None
    points = np.concatenate(outlines)[:, 0]
    outline = points[(_DIRECTIONS @ points.T).argmax(axis=1)]
    mask = filled(outline, _SIDE)
    area = cv2.countNonZero(mask)
    # A fire at night is no padded picture: it fills little of its hull or of the frame, or fades into the dark.
    is_padded = (
        _SMALLEST_HULL <= area / grey.size <= _LARGEST_HULL
        and cv2.countNonZero(differs & mask) >= _SOLID_SHARE * area
        and cv2.mean(contrast, mask - cv2.erode(mask, _NEIGHBOURHOOD))[0] >= 2 * _FILL_TOLERANCE
    )
    return outline if is_padded else None


def filled(outline: np.ndarray, side: int) -> np.ndarray:
    """1 inside a convex outline, given in pixels."""
    return cv2.fillConvexPoly(np.zeros((side, side), np.uint8), outline.astype(np.int32), (1,))


def _span(grey: np.ndarray, axis: int) -> tuple[int, int]:
    lines = grey.T if axis == 0 else grey
    start, end = _bar_width(lines), _SIDE - _bar_width(lines[::-1])
    return (start, end) if end - start >= _SMALLEST_CONTENT else (0, _SIDE)


def _bar_width(lines: np.ndarray) -> int:
    first = lines[0].astype(np.int16)
    shade = np.int16(first.sum() // len(first))
    limit = _BAR_DEVIATION * len(first)
    if np.abs(first - shade).sum() > limit:
        return 0
    width = int((np.abs(lines - shade).sum(axis=1) > limit).argmax())
    # One more line, because the line on the bar's edge is a blend of both.
    return width + 1 if width else 0
