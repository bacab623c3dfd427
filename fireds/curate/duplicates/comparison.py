"""Everything that is measured of an aligned pair. No threshold of the user's enters here, so it can all be cached."""

import zlib
from functools import cached_property

import cv2
import numpy as np
import orjson

from fireds.curate.duplicates import borders, labels, pixels
from fireds.curate.duplicates.arrays import hash_rows, in_batches
from fireds.curate.duplicates.cache import Memo
from fireds.curate.duplicates.entries import Entry
from fireds.curate.duplicates.gallery import Gallery
from fireds.curate.duplicates.geometry import SYMMETRIES, in_pixels, nearest_symmetry
from fireds.curate.duplicates.labels import Box
from fireds.media.images import read_image
from fireds.media.thumbnails import THUMBNAIL_SIDE, resize

COMPARISON = np.dtype(
    [
        ("ssim", np.float32),
        ("box_ssim", np.float32),  # The lowest over the copy's boxes; -1 if it has none.
        ("coverage", np.float32),  # The share of the copy that the better image shows too.
        ("labels_agree", bool),
        ("unchanged", bool),  # Nothing differs where they overlap.
    ]
)

_BATCH = 32
_ALIGNMENT_NOISE = 0.6 * 2 / THUMBNAIL_SIDE
_MARGIN = pixels.SSIM_WINDOW // 2
_LOWEST_SSIM_OF_A_COPY = 0.6
_DISPUTED_CHANGE = 0.6
_THUMBNAIL_SUFFICES_UP_TO = 768
_CLOSE_LOOK_SIDE = 512


class Comparer:
    def __init__(self, gallery: Gallery, entries: list[Entry]) -> None:
        self._gallery, self._entries = gallery, entries
        self._memo = Memo(gallery.cache, "comparisons", COMPARISON)
        label_keys = [zlib.crc32(orjson.dumps([entry.classes, *map(tuple, entry.boxes)])) for entry in entries]
        self._keys = hash_rows(gallery.keys[[entry.picture for entry in entries]], np.array(label_keys))

    def compare(self, copies: np.ndarray, betters: np.ndarray, transforms: np.ndarray) -> np.ndarray:
        """Compares pairs of entries. Each transform maps the copy to the better image."""
        steps = np.rint(transforms[:, :2].reshape(-1, 6) * 2**16).astype(np.int64)
        keys = hash_rows(self._keys[copies], self._keys[betters], *steps.T)
        return self._memo.get(keys, lambda new: self._measure(copies[new], betters[new], transforms[new]))

    def save(self) -> None:
        self._memo.save()

    def _measure(self, copies: np.ndarray, betters: np.ndarray, transforms: np.ndarray) -> np.ndarray:
        nearest, distances = nearest_symmetry(transforms)
        exact = distances <= _ALIGNMENT_NOISE

        def measure(batch: slice) -> np.ndarray:
            pairs = [(self._entries[a], self._entries[b]) for a, b in zip(copies[batch], betters[batch], strict=True)]
            numbers = np.unique([entry.picture for pair in pairs for entry in pair])
            thumbnails = dict(zip(numbers.tolist(), self._gallery.decoded(numbers), strict=True))
            laid = np.where(exact[batch, None, None], SYMMETRIES[nearest[batch]], transforms[batch])
            rows = [
                _compare(
                    _Overlay(copy, better, thumbnails[copy.picture], thumbnails[better.picture], transform, is_exact)
                )
                for (copy, better), transform, is_exact in zip(pairs, laid, exact[batch], strict=True)
            ]
            return np.array(rows, COMPARISON)

        return in_batches(measure, len(copies), _BATCH, "Comparing pairs")


class _Overlay:
    """The better image laid over the copy, both as square YCrCb pictures."""

    def __init__(
        self, copy: Entry, better: Entry, own: np.ndarray, other: np.ndarray, transform: np.ndarray, exact: bool
    ) -> None:
        self.copy, self.better, self.transform, self.exact = copy, better, transform, exact
        self.side = len(own)
        self.own, self._other = own, other
        self._matrix = in_pixels(transform, self.side)
        # A copy smaller than a thumbnail has lost detail that the other must lose too.
        self._size = (min(copy.width, better.width, self.side), min(copy.height, better.height, self.side))

        own_scene = self._scene(own, copy)
        shared = own_scene & self._warp(self._scene(other, better), cv2.INTER_NEAREST, cv2.BORDER_CONSTANT)
        self.coverage = cv2.countNonZero(shared) / cv2.countNonZero(own_scene)
        window = np.ones((pixels.SSIM_WINDOW, pixels.SSIM_WINDOW), np.uint8)
        self.inside = cv2.erode(shared, window, borderValue=(0,))
        self._shared = shared
        self.greys = cv2.extractChannel(own, 0), self._laid(cv2.extractChannel(other, 0))

    @cached_property
    def changes(self) -> np.ndarray:
        inside = self._shared if self.exact else self.inside
        resampled = not self.exact or (self.copy.width, self.copy.height) != (self.better.width, self.better.height)
        return pixels.change_map(self.own, self._laid(self._other), inside, resampled)

    def region(self, box: Box) -> tuple[slice, slice]:
        """A box in pixels, widened where it is smaller than SSIM's window."""
        return self._span(box.y1, box.y2), self._span(box.x1, box.x2)

    def closer(self) -> "_Overlay | None":
        """The same from the files themselves, if both are so large that a small plume could hide in a thumbnail."""
        longest = min(max(entry.width, entry.height) for entry in (self.copy, self.better))
        if longest <= _THUMBNAIL_SUFFICES_UP_TO:
            return None
        side = min(_CLOSE_LOOK_SIDE, longest // 4)
        own, other = (
            cv2.cvtColor(resize(read_image(entry.path, side), side, side), cv2.COLOR_BGR2YCrCb)
            for entry in (self.copy, self.better)
        )
        return _Overlay(self.copy, self.better, own, other, self.transform, self.exact)

    def _span(self, start: float, end: float) -> slice:
        centre, half = ((start + end) / 4 + 0.5) * self.side, max((end - start) / 4 * self.side, _MARGIN + 0.5)
        return slice(max(round(centre - half), 0), round(centre + half))

    def _scene(self, picture: np.ndarray, entry: Entry) -> np.ndarray:
        if entry.edited and not self.exact:
            mask = borders.scene_mask(resize(cv2.extractChannel(picture, 0), THUMBNAIL_SIDE, THUMBNAIL_SIDE))
            if mask is not None:
                return cv2.resize(mask, (self.side, self.side), interpolation=cv2.INTER_NEAREST)
        return np.ones((self.side, self.side), np.uint8)

    def _laid(self, other: np.ndarray) -> np.ndarray:
        shrinks = np.abs(self.transform[:2, :2]).max(axis=1)
        if shrinks.max() > 1.25:
            other = cv2.GaussianBlur(other, (0, 0), sigmaX=0.35 * shrinks[0], sigmaY=0.35 * shrinks[1])
        laid = self._warp(other, cv2.INTER_NEAREST if self.exact else cv2.INTER_LINEAR, cv2.BORDER_REPLICATE)
        return laid if min(self._size) == self.side else resize(resize(laid, *self._size), self.side, self.side)

    def _warp(self, picture: np.ndarray, interpolation: int, border: int) -> np.ndarray:
        flags = interpolation | cv2.WARP_INVERSE_MAP
        return cv2.warpAffine(picture, self._matrix, (self.side, self.side), flags=flags, borderMode=border)


def _compare(overlay: _Overlay) -> tuple[float, float, float, bool, bool]:
    copy, better = overlay.copy, overlay.better
    similarity = pixels.ssim_map(*overlay.greys)
    ssim = cv2.mean(similarity, overlay.inside)[0]
    comparable = tuple(box for box in better.boxes if box.label in copy.classes)
    extra, missing = labels.unmatched(copy.boxes, labels.moved(comparable, np.linalg.inv(overlay.transform)))
    agree = not extra and not missing and set(copy.classes) <= set(better.classes)

    box_ssim = min((_ssim_in(overlay, similarity, box) for box in copy.boxes), default=-1) if agree else -1
    unchanged = ssim >= _LOWEST_SSIM_OF_A_COPY and _is_unchanged(overlay, extra + missing)
    if unchanged and box_ssim < _LOWEST_SSIM_OF_A_COPY and (closer := overlay.closer()):
        unchanged = _is_unchanged(closer, extra + missing)
    return ssim, box_ssim, overlay.coverage, agree, unchanged


def _ssim_in(overlay: _Overlay, similarity: np.ndarray, box: Box) -> float:
    region = overlay.region(box)
    inside = overlay.inside[region]
    if not cv2.countNonZero(inside):
        return -1
    own, other = (grey[region] for grey in overlay.greys)
    return min(cv2.mean(similarity[region], inside)[0], pixels.faint_ssim(own, other, inside))


def _is_unchanged(overlay: _Overlay, disputed: list[Box]) -> bool:
    """Where only one side has a box, someone saw something: the least sign of a change is believed."""
    changes = overlay.changes
    return changes.max() <= 1 and all(changes[overlay.region(box)].max() <= _DISPUTED_CHANGE for box in disputed)
