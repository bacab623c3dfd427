"""Everything that is measured of an aligned pair. No threshold of the user's enters here, so it can all be cached."""

from pathlib import Path

import cv2
import numpy as np

from fireds.curate.likeness import labels, pixels
from fireds.curate.likeness.geometry import SYMMETRIES, nearest_symmetry
from fireds.curate.likeness.labels import Box
from fireds.curate.likeness.overlay import WINDOW, Entry, Overlay, Picture
from fireds.errors import UserError
from fireds.media.images import UnreadableImageError
from fireds.media.thumbnails import THUMBNAIL_SIDE
from fireds.workspace.thumbnails import ThumbnailStore

COMPARISON = np.dtype(
    [
        ("ssim", np.float32),
        (
            "box_ssim",
            np.float32,
        ),  # The lowest anywhere in the copy's boxes; 0 if it has none, or is a fixed camera's frame.
        ("coverage", np.float32),  # The share of the copy that the better image shows too.
        ("in_place", bool),
        ("labels_agree", bool),
        ("unchanged", bool),  # Nothing differs where they overlap.
    ]
)

WHOLE_COVERAGE = 0.98

_ALIGNMENT_NOISE = 0.6 * 2 / THUMBNAIL_SIDE
_BLACK = 6
_LOWEST_SSIM_IN_A_COPY = 0.4
_PLAINLY_A_COPY = 0.7
_DISPUTED_CHANGE = 0.6
_THUMBNAIL_SUFFICES_UP_TO = 768
_CLOSE_LOOK_SIDE = 512
_SMALL_BOX = 0.05 * labels.FRAME.area


def compare(workspace_root: Path, pairs: list[tuple[Entry, Entry]], transforms: np.ndarray) -> np.ndarray:
    """A COMPARISON for each pair of a copy and a better image. Its transform maps the first to the second."""
    entries = list(dict.fromkeys(entry for pair in pairs for entry in pair))
    with ThumbnailStore(workspace_root) as store:
        thumbnails = store.get_many([entry.md5 for entry in entries])
    pictures = dict(zip(entries, map(Picture, entries, thumbnails), strict=True))
    nearest, distances = nearest_symmetry(transforms)
    exact = distances <= _ALIGNMENT_NOISE
    transforms = np.where(exact[:, None, None], SYMMETRIES[nearest], transforms)
    rows = [
        _compare(Overlay(pictures[copy], pictures[better], transform, is_exact), inverse)
        for (copy, better), transform, inverse, is_exact in zip(
            pairs, transforms, np.linalg.inv(transforms), exact.tolist(), strict=True
        )
    ]
    return np.array(rows, COMPARISON)


def _compare(overlay: Overlay, inverse: np.ndarray) -> tuple[float, float, float, bool, bool, bool]:
    copy, better = overlay.copy.entry, overlay.better.entry
    similarity = pixels.Similarity(*overlay.greys)
    plain = similarity.plain()
    ssim, lowest = cv2.mean(plain, overlay.inside)[0], cv2.minMaxLoc(plain, overlay.inside)[0]
    disputed = labels.disputed(copy.boxes, [box for box in better.boxes if box.label in copy.classes], inverse)
    agree = not disputed and set(copy.classes) <= set(better.classes)

    # Between a fixed camera's frames, SSIM in a box rests on the ground behind the smoke, and misses its growth.
    box_ssim = _box_ssim(overlay, similarity) if agree and copy.boxes and not overlay.in_place else 0
    if min(box_ssim, lowest) >= _PLAINLY_A_COPY and not overlay.exact:
        return ssim, box_ssim, overlay.coverage, overlay.in_place, agree, True
    if overlay.in_place:  # The view just before a first plume is often left unlabelled.
        disputed += [box for box in better.boxes if box.label not in copy.classes and box.area < _SMALL_BOX]
    # The dearer looks are spared where the pair cannot be dropped for being unchanged, or need not be.
    decides = overlay.exact or (not box_ssim and (bool(copy.boxes) or overlay.coverage >= WHOLE_COVERAGE))
    unchanged = (
        lowest >= _LOWEST_SSIM_IN_A_COPY
        and _is_unchanged(overlay, [labels.FRAME], disputed, in_colour=decides)
        and (not (decides and copy.path) or _is_unchanged_in_files(overlay, disputed))
    )
    return ssim, box_ssim, overlay.coverage, overlay.in_place, agree, unchanged


def _is_unchanged_in_files(overlay: Overlay, disputed: list[Box]) -> bool:
    """A closer look, where a small plume or its growth could hide in a thumbnail."""
    copy, better = overlay.copy.entry, overlay.better.entry
    longest = min(max(entry.width, entry.height) for entry in (copy, better))
    if (disputed or not copy.boxes) and longest > _THUMBNAIL_SUFFICES_UP_TO:
        return _is_unchanged(_closer(overlay, min(_CLOSE_LOOK_SIDE, longest // 4)), [labels.FRAME], disputed)
    small = [box for box in (*copy.boxes, *disputed) if box.area < _SMALL_BOX]
    if small and overlay.in_place and longest > 3 * THUMBNAIL_SIDE:
        return _is_unchanged(_closer(overlay, min(_CLOSE_LOOK_SIDE, longest // 2)), small, disputed)
    return True


def _closer(overlay: Overlay, side: int) -> Overlay:
    copy, better = (Picture(entry, entry.path, side) for entry in (overlay.copy.entry, overlay.better.entry))
    try:
        return Overlay(copy, better, overlay.transform, overlay.exact)
    except UnreadableImageError as error:
        raise UserError(f"{error} If it has moved or changed, ingest its source again.") from None


def _box_ssim(overlay: Overlay, similarity: pixels.Similarity) -> float:
    regions = [overlay.region(box) for box in overlay.copy.entry.boxes]
    inside: np.ndarray = overlay.inside
    if not overlay.exact:  # In a dark picture, the black corners of a rotation are not told from the scene.
        darker, lighter = cv2.min(*overlay.greys), cv2.max(*overlay.greys)
        inside = inside & cv2.erode(((darker > _BLACK) | (lighter <= 4 * _BLACK)).view(np.uint8), WINDOW)
    return min(cv2.minMaxLoc(similarity.faint(region), inside[region])[0] for region in regions)


def _is_unchanged(overlay: Overlay, parts: list[Box], disputed: list[Box], in_colour: bool = False) -> bool:
    """Where only one side has a box, someone saw something: the least sign of a change is believed."""
    limits = [(box, 1.0) for box in parts] + [(box, _DISPUTED_CHANGE) for box in disputed]
    return all(
        changes[overlay.region(box)].max() <= limit for changes in overlay.changes(in_colour) for box, limit in limits
    )
