"""Bringing a picture to a network's size, in the same way for training and prediction."""

import cv2
import numpy as np

PADDING_GREY = 114

Shape = tuple[int, int]  # Height and width.


def scaled_shape(height: int, width: int, longer_side: int) -> Shape:
    scale = longer_side / max(height, width)
    return max(round(height * scale), 1), max(round(width * scale), 1)


def rounded_up(side: int, stride: int) -> int:
    return -(-side // stride) * stride


def resized(picture: np.ndarray, shape: Shape) -> np.ndarray:
    height, width = shape
    # One big bilinear step skips pixels, and with them a distant flame. Halving is quicker than INTER_AREA.
    while picture.shape[0] > 2 * height and picture.shape[1] > 2 * width:
        picture = cv2.resize(picture, (picture.shape[1] // 2, picture.shape[0] // 2))
    return picture if picture.shape[:2] == shape else cv2.resize(picture, (width, height))
