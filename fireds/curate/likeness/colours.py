"""A picture's colours, without its texture."""

import cv2
import numpy as np

_SIDE = 16
_TILES = 4
_QUANTILES = np.rint(np.array([0.02, 0.1, 0.3, 0.5, 0.7, 0.9, 0.98]) * (_SIDE**2 - 1)).astype(int)
SIZE = 3 * (_TILES**2 + len(_QUANTILES))


def colour_descriptors(sheet: np.ndarray) -> np.ndarray:
    """The layout and the range of the colours of square BGR thumbnails that lie one above the other."""
    count = sheet.shape[0] // sheet.shape[1]
    while sheet.shape[1] > _SIDE:  # OpenCV halves many times faster than it shrinks by any other factor.
        sheet = cv2.resize(sheet, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    small = cv2.cvtColor(sheet, cv2.COLOR_BGR2YCrCb)
    layout = cv2.resize(small, (_TILES, count * _TILES), interpolation=cv2.INTER_AREA).reshape(count, -1, 3)
    ranges = np.sort(small.reshape(count, -1, 3), axis=1, kind="stable")[:, _QUANTILES]
    weighted = [(layout - 128.0) * (0.35, 1.4, 1.4), (ranges - 128.0) * (1, 5, 5)]
    return np.rint(np.concatenate(weighted, axis=1)).reshape(count, SIZE)
