"""How two aligned pictures differ: SSIM as scikit-image defines it, and a stricter test for local change."""

import cv2
import numpy as np

SSIM_WINDOW = 7
_C1, _C2 = (0.01 * 255) ** 2, (0.03 * 255) ** 2
_SAMPLE_CORRECTION = SSIM_WINDOW**2 / (SSIM_WINDOW**2 - 1)
_FAINT_C2 = 6.0

_CHROMA_WEIGHT = 0.4
_BASE_TOLERANCE = 3.0
_EDGE_TOLERANCE = 0.1
_NOISE_MULTIPLE = 10.0
_LOWEST_BAR, _HIGHEST_BAR, _HIGHEST_BAR_IF_RESAMPLED = 0.75, 1.1, 1.7


def ssim_map(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """SSIM at each pixel of two grey pictures. Its mean without the three-pixel margin is scikit-image's value."""
    # In terms of the sum and the difference, it takes four filters rather than five.
    size = (SSIM_WINDOW, SSIM_WINDOW)
    squared_means, variances = [], []
    for combined in (cv2.add(first, second, dtype=cv2.CV_32F), cv2.subtract(first, second, dtype=cv2.CV_32F)):
        mean = cv2.blur(combined, size)
        squared_means.append(mean * mean)
        variances.append(cv2.blur(combined * combined, size) - squared_means[-1])
    return _contrast(*squared_means, 2 * _C1) * _contrast(*variances, 2 * _C2 / _SAMPLE_CORRECTION)


def faint_ssim(first: np.ndarray, second: np.ndarray, inside: np.ndarray) -> float:
    """SSIM's structure over a whole patch, with a constant small enough that thin smoke is not taken for flat sky."""
    total, difference = (
        cv2.meanStdDev(mix(first, second, dtype=cv2.CV_16S), mask=inside)[1].item() ** 2
        for mix in (cv2.add, cv2.subtract)
    )
    return (total - difference + 2 * _FAINT_C2) / (total + difference + 2 * _FAINT_C2)


def change_map(first: np.ndarray, second: np.ndarray, inside: np.ndarray, resampled: bool) -> np.ndarray:
    """Above 1 where two YCrCb pictures differ by more than re-encoding and resampling explain.

    The bar follows the pair's own noise, so between two clean frames of a fixed camera a very faint plume shows.
    """
    residual = cv2.GaussianBlur(cv2.subtract(first, second, dtype=cv2.CV_32F), (5, 5), 1.0)
    offsets = np.clip(cv2.mean(residual, inside), -_BASE_TOLERANCE * 2, _BASE_TOLERANCE * 2)
    luma, red, blue = cv2.split(cv2.absdiff(residual, offsets))
    grey = np.minimum(first[..., 0], second[..., 0])
    local_range = cv2.morphologyEx(grey, cv2.MORPH_GRADIENT, np.ones((5, 5), np.uint8))
    tolerance = local_range * np.float32(_EDGE_TOLERANCE) + np.float32(_BASE_TOLERANCE)
    excess = np.maximum(luma, np.maximum(red, blue) * np.float32(_CHROMA_WEIGHT)) / tolerance * inside
    bar = max(_NOISE_MULTIPLE * cv2.mean(excess, inside)[0], _LOWEST_BAR)
    return excess / min(bar, _HIGHEST_BAR_IF_RESAMPLED if resampled else _HIGHEST_BAR)


def _contrast(of_sum: np.ndarray, of_difference: np.ndarray, constant: float) -> np.ndarray:
    of_sum += constant
    return (of_sum - of_difference) / (of_sum + of_difference)
