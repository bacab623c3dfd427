"""Whether a camera sees anything."""

import re
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import islice, pairwise
from pathlib import Path
from time import monotonic
from typing import NamedTuple

import cv2
import numpy as np

from fireds.media.streams import StreamError, stream_frames
from fireds.monitor.cameras import Camera, tag_key, with_tag
from fireds.monitor.feeds import Fault, recorded
from fireds.monitor.settings import DEFAULT_TIMEOUT, check_timeout

_FRAMES, _SECONDS = 75, 3
_CAMERAS_AT_ONCE = 16
_LONGEST_SIDE = 640
_BLACK_LEVEL = 20
_STILL_SHARE = 0.0005
_MOVEMENT_LEVELS = 12


class Health(NamedTuple):
    status: str  # ok, unreachable, black or frozen
    detail: str | None = None


def check_cameras(cameras: Sequence[Camera], timeout: float = DEFAULT_TIMEOUT) -> list[Health]:
    check_timeout(timeout)
    with ThreadPoolExecutor(_CAMERAS_AT_ONCE) as pool:
        return list(pool.map(lambda camera: _check(camera, timeout), cameras))


def scan_tags(
    cameras: Sequence[Camera], lines: Iterable[str], timeout: float = DEFAULT_TIMEOUT
) -> Iterator[dict[str, str | None]]:
    """A row for each tag as it is read. A reader may end an id with a tab or a carriage return too."""
    for tag in (part.strip() for line in lines for part in re.split(r"[\t\r]", line) if tag_key(part)):
        if camera := with_tag(cameras, tag):
            yield camera.row() | check_cameras([camera], timeout)[0]._asdict()
        else:
            yield {"tag": tag, "status": "unknown", "detail": "no camera has this tag"}


def _check(camera: Camera, timeout: float) -> Health:
    try:
        greys = [_grey(picture) for picture in islice(_pictures(camera, timeout), _FRAMES)]
    except StreamError as error:
        return Health("unreachable", str(error))
    # Not the very brightest, as a black picture may carry the camera's name and clock.
    if all(np.percentile(_blocks(grey), 98) < _BLACK_LEVEL for grey in greys):
        return Health("black", f"all {len(greys)} frames are dark")
    if _is_frozen(greys):
        return Health("frozen", f"{len(greys)} frames show neither movement nor sensor noise")
    return Health("ok")


def _pictures(camera: Camera, timeout: float) -> Iterator[np.ndarray]:
    if isinstance(camera.input, Path):
        for item in recorded(camera.input, _FRAMES / _SECONDS):
            if isinstance(item, Fault):
                raise StreamError(item.reason)
            yield item.picture
        return
    first = None
    for picture in stream_frames(camera.input, timeout):
        yield picture()
        first = first or monotonic()
        if monotonic() - first > _SECONDS:
            return


def _grey(picture: np.ndarray) -> np.ndarray:
    step = -(-max(picture.shape) // _LONGEST_SIDE)  # Averaging would take away the noise that shows life.
    return cv2.cvtColor(np.ascontiguousarray(picture[::step, ::step]), cv2.COLOR_BGR2GRAY)


def _blocks(grey: np.ndarray) -> np.ndarray:
    return cv2.resize(grey, (max(grey.shape[1] // 8, 1), max(grey.shape[0] // 8, 1)), interpolation=cv2.INTER_AREA)


def _is_frozen(greys: Sequence[np.ndarray]) -> bool:
    """An encoder redraws even a frozen picture around key frames, so a quarter of the steps may differ a little."""
    if len(greys) < 2 or len({grey.shape for grey in greys}) > 1:
        return False
    changed = [np.mean(before != after) for before, after in pairwise(greys)]
    movement = np.ptp([_blocks(grey) for grey in greys], axis=0).max()
    return bool(np.percentile(changed, 75) < _STILL_SHARE and movement < _MOVEMENT_LEVELS)
