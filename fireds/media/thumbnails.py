"""The small picture that stands for an image in every later stage."""

import cv2
import numpy as np

THUMBNAIL_SIDE = 128


def make_thumbnail(upright_bgr: np.ndarray) -> bytes:
    """The picture may have been decoded at reduced size, down to THUMBNAIL_SIDE on its shorter side."""
    small = cv2.resize(upright_bgr, (THUMBNAIL_SIDE, THUMBNAIL_SIDE), interpolation=cv2.INTER_AREA)
    return cv2.imencode(".jpg", small, [cv2.IMWRITE_JPEG_QUALITY, 95])[1].tobytes()
