"""One picture laid over another."""

from functools import cached_property
from typing import NamedTuple

import cv2
import numpy as np

from fireds.curate.likeness import borders, pixels
from fireds.curate.likeness.geometry import in_pixels
from fireds.curate.likeness.labels import Box
from fireds.media.images import ImageSource, read_image
from fireds.media.thumbnails import THUMBNAIL_SIDE, grey_thumbnail, resize

WINDOW = np.ones((pixels.SSIM_WINDOW, pixels.SSIM_WINDOW), np.uint8)
_BLUR_FROM_SHRINK = 1.25
_NEARLY_IN_PLACE = 0.03


class Entry(NamedTuple):
    """What a comparison needs to know of an image."""

    md5: str
    source: str
    path: str  # Empty to go by the thumbnail alone.
    width: int
    height: int
    edited: bool
    classes: tuple[str, ...]  # What its labels speak of; nothing for an unlabelled image.
    boxes: tuple[Box, ...]


class Picture:
    """An image's thumbnail, or its file as a square of a given side, decoded only as far as it is needed."""

    def __init__(self, entry: Entry, source: ImageSource, side: int = THUMBNAIL_SIDE) -> None:
        self.entry, self.side, self._source = entry, side, source

    @cached_property
    def grey(self) -> np.ndarray:
        return grey_thumbnail(self._source) if isinstance(self._source, bytes) else cv2.extractChannel(self.colour, 0)

    @cached_property
    def colour(self) -> np.ndarray:
        """As YCrCb."""
        return cv2.cvtColor(resize(read_image(self._source, self.side), self.side, self.side), cv2.COLOR_BGR2YCrCb)

    @cached_property
    def scene(self) -> np.ndarray:
        """1 except on bars and filled corners."""
        mask = borders.scene_mask(resize(self.grey, THUMBNAIL_SIDE, THUMBNAIL_SIDE)) if self.entry.edited else None
        return np.ones_like(self.grey) if mask is None else resize(mask, self.side, self.side)


class Overlay:
    """The better image in the frame of the copy. An `exact` transform is one of the eight symmetries."""

    def __init__(self, copy: Picture, better: Picture, transform: np.ndarray, exact: bool) -> None:
        self.copy, self.better, self.transform, self.exact = copy, better, transform, exact
        self._side = copy.side
        self._matrix = in_pixels(transform, copy.side)
        self._same_size = (copy.entry.width, copy.entry.height) == (better.entry.width, better.entry.height)
        # As two frames of a fixed camera are.
        self.in_place = self._same_size and bool(np.abs(transform - np.eye(3)).max() < _NEARLY_IN_PLACE)
        if exact:
            self._shared, self.coverage = np.ones_like(copy.grey), 1.0
        else:
            self._shared = copy.scene & self._warp(better.scene, cv2.INTER_NEAREST, cv2.BORDER_CONSTANT)
            self.coverage = cv2.countNonZero(self._shared) / cv2.countNonZero(copy.scene)
        self.inside = cv2.erode(self._shared, WINDOW, borderValue=(0,))  # Where SSIM's window fits.
        self.greys = copy.grey, self._laid(better.grey)

    @cached_property
    def changes(self) -> np.ndarray:
        resampled = not (self.exact and self._same_size)
        inside = self._shared if self.exact else self.inside
        return pixels.change_map(self.copy.colour, self._laid(self.better.colour), inside, resampled)

    def region(self, box: Box) -> tuple[slice, slice]:
        """A box in pixels, widened where it is smaller than SSIM's window."""
        return self._span(box.y1, box.y2), self._span(box.x1, box.x2)

    def _span(self, start: float, end: float) -> slice:
        centre, length = ((start + end) / 4 + 0.5) * self._side, max((end - start) / 2 * self._side, len(WINDOW))
        return slice(max(round(centre - length / 2), 0), round(centre + length / 2))

    def _laid(self, other: np.ndarray) -> np.ndarray:
        across, down = np.abs(self.transform[:2, :2]).max(axis=1).tolist()
        if max(across, down) > _BLUR_FROM_SHRINK:
            other = cv2.GaussianBlur(other, (0, 0), sigmaX=0.35 * across, sigmaY=0.35 * down)
        laid = self._warp(other, cv2.INTER_NEAREST if self.exact else cv2.INTER_LINEAR, cv2.BORDER_REPLICATE)
        # A copy that is smaller than the square has lost detail, which the other must lose too.
        width, height = min(self.copy.entry.width, self._side), min(self.copy.entry.height, self._side)
        return resize(resize(laid, width, height), self._side, self._side)

    def _warp(self, picture: np.ndarray, interpolation: int, border: int) -> np.ndarray:
        flags = interpolation | cv2.WARP_INVERSE_MAP
        return cv2.warpAffine(picture, self._matrix, (self._side, self._side), flags=flags, borderMode=border)
