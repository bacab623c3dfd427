"""What the search sees of a picture: its texture, with brightness, contrast and borders taken out.

A picture with wide bars has two views, with and without them, because a dark sky can pass for a bar in one copy and
not in another.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from fireds.curate.likeness import borders
from fireds.curate.likeness.geometry import pixel_centres, window
from fireds.media.thumbnails import THUMBNAIL_SIDE

SIDE = 64
SKETCH_SIDE = 16
TEXTURE_SCALE = 40

_WIDE_BARS = 0.08
_CONTRAST_FLOOR = 0.6
_CONTRAST_SHARE = 0.3


@dataclass
class Views:
    """One row a view; a picture's first view is the one without bars."""

    picture: np.ndarray  # Index of the picture that the view belongs to.
    frame: np.ndarray  # Transform from the view to the whole picture.
    texture: np.ndarray  # int8, SIDE × SIDE; zero only outside the scene.
    sketch: np.ndarray  # uint8, SKETCH_SIDE × SKETCH_SIDE: the view itself, very small.
    outline: np.ndarray  # Of the scene within the whole picture, in pixels of the thumbnail.
    phash: np.ndarray  # uint64, of the whole picture.

    @property
    def is_second(self) -> np.ndarray:
        return np.diff(self.picture, prepend=-1) == 0


def blur_matrix(sigma: float, side: int, new_side: int | None = None) -> np.ndarray:
    """`M @ picture @ M.T` blurs and resizes. As a product it runs on whole batches, outside the GIL."""
    distances = (pixel_centres(new_side or side)[:, None] - pixel_centres(side)) * side / 2
    weights = np.exp(-0.5 * (distances / sigma) ** 2) * (np.abs(distances) < 4 * sigma)
    return (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)


def cosines(positions: np.ndarray, count: int) -> np.ndarray:
    """The first waves of the DCT, at positions from -1 to 1."""
    return np.cos(np.pi * np.arange(count)[:, None] * (positions + 1) / 2).astype(np.float32)


def apply(matrix: np.ndarray, pictures: np.ndarray) -> np.ndarray:
    return matrix @ pictures @ np.ascontiguousarray(matrix.T)


_SMOOTH = blur_matrix(0.6, SIDE)
_SURROUND = blur_matrix(3.0, SIDE)
_TO_SKETCH = blur_matrix(2.0, SIDE, SKETCH_SIDE)


def make_views(greys: np.ndarray) -> Views:
    """The views of a batch of grey thumbnails."""
    halved = cv2.resize(greys.reshape(-1, THUMBNAIL_SIDE), None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    halved = halved.reshape(-1, SIDE, SIDE)
    rows = []
    for index, (grey, whole, suspect) in enumerate(zip(greys, halved, borders.may_have_border(greys), strict=True)):
        outline = borders.scene_outline(grey) if suspect else None
        mask = None if outline is None else borders.filled(outline, THUMBNAIL_SIDE)
        for span in _spans(grey) if suspect else [_WHOLE]:
            pixels = whole if span == _WHOLE else _cut(grey, span, cv2.INTER_LINEAR)
            inside = _EVERYWHERE if mask is None else _cut(mask, span, cv2.INTER_NEAREST_EXACT)
            rows.append((index, _frame(span), pixels, inside, borders.WHOLE_OUTLINE if outline is None else outline))
    picture, frame, small, masks, outline = map(np.array, zip(*rows, strict=True))
    small = small.astype(np.float32)
    sketch = np.rint(apply(_TO_SKETCH, small)).astype(np.uint8)
    return Views(picture, frame, _texture(small, masks.astype(np.float32)), sketch, outline, _phash(halved)[picture])


def _phash(pictures: np.ndarray) -> np.ndarray:
    """ImageHash's pHash, for a whole batch."""
    terms = apply(cosines(pixel_centres(SIDE), 8), pictures.astype(np.float32)).reshape(-1, 64)
    return np.packbits(terms > np.median(terms, axis=1, keepdims=True), axis=1).view(">u8")[:, 0].astype(np.uint64)


_WHOLE = (0, 0, THUMBNAIL_SIDE, THUMBNAIL_SIDE)
_EVERYWHERE = np.ones((SIDE, SIDE), np.uint8)


def _spans(grey: np.ndarray) -> list[tuple[int, int, int, int]]:
    left, top, right, bottom = span = borders.content_span(grey)
    return [span, _WHOLE] if min(right - left, bottom - top) < (1 - _WIDE_BARS) * THUMBNAIL_SIDE else [span]


def _cut(picture: np.ndarray, span: tuple[int, int, int, int], interpolation: int) -> np.ndarray:
    left, top, right, bottom = span
    return cv2.resize(picture[top:bottom, left:right], (SIDE, SIDE), interpolation=interpolation)


def _frame(span: tuple[int, int, int, int]) -> np.ndarray:
    left, top, right, bottom = (edge / THUMBNAIL_SIDE for edge in span)
    return window(right - left, bottom - top, left + right - 1, top + bottom - 1)


def _texture(pictures: np.ndarray, masks: np.ndarray) -> np.ndarray:
    """Detail over local contrast. The floor keeps flat areas near zero, so that they count for nothing."""
    masked = masks.min(axis=(1, 2)) == 0
    weight = np.ones_like(masks)
    weight[masked] = 1 / (apply(_SURROUND, masks[masked]) + 1e-4)
    detail = (pictures - apply(_SURROUND, pictures * masks) * weight) * masks
    detail = apply(_SMOOTH, detail)
    variance = apply(_SURROUND, detail * detail) * weight
    floor = _CONTRAST_FLOOR + _CONTRAST_SHARE * np.sqrt(variance).mean(axis=(1, 2), keepdims=True)
    texture = np.clip(detail * TEXTURE_SCALE / np.sqrt(variance + floor * floor), -127, 127).astype(np.int8)
    return (texture + (texture == 0)) * masks.astype(np.int8)
