"""How two aligned pictures differ: SSIM as scikit-image defines it, and a stricter test for local change."""

import cv2
import numpy as np

SSIM_WINDOW = 7
_C1, _C2 = (0.01 * 255) ** 2, (0.03 * 255) ** 2
_SAMPLE_CORRECTION = SSIM_WINDOW**2 / (SSIM_WINDOW**2 - 1)
_FAINT_C2 = 12.0

_CHROMA_WEIGHT = 0.4
_BASE_TOLERANCE = 3.0
_EDGE_TOLERANCE = 0.1
_NOISE_MULTIPLE = 10.0
_LOWEST_BAR, _HIGHEST_BAR, _HIGHEST_BAR_IF_RESAMPLED = 0.75, 1.1, 1.7


class Similarity:
    """SSIM at each pixel of two grey pictures."""

    def __init__(self, first: np.ndarray, second: np.ndarray) -> None:
        size = (SSIM_WINDOW, SSIM_WINDOW)
        a, b = first.astype(np.float32), second.astype(np.float32)
        mean_a, mean_b = cv2.boxFilter(first, cv2.CV_32F, size), cv2.boxFilter(second, cv2.CV_32F, size)
        # Each term is 1 - (what differs) / (what there is), which takes four filters rather than five.
        shift, power = np.square(mean_a - mean_b), mean_a * mean_a + mean_b * mean_b
        self._noise = cv2.blur(np.square(a - b), size) - shift
        self._variance = cv2.blur(a * a + b * b, size) - power
        self._brightness = 1 - shift / (power + _C1)

    def plain(self) -> np.ndarray:
        """Its mean, without the three-pixel margin, is scikit-image's value."""
        return self._map(np.s_[:, :], _C2)

    def faint(self, region: tuple[slice, slice]) -> np.ndarray:
        """With a smaller constant, so that thin smoke is not taken for flat sky."""
        return self._map(region, _FAINT_C2)

    def _map(self, region: tuple[slice, slice], c2: float) -> np.ndarray:
        structure = 1 - self._noise[region] / (self._variance[region] + c2 / _SAMPLE_CORRECTION)
        return self._brightness[region] * structure


class ChangeMeter:
    """Its maps are above 1 where two pictures differ by more than re-encoding and resampling explain.

    The bar follows the pair's own noise, so between two clean frames of a fixed camera a very faint plume shows.
    """

    def __init__(self, first_grey: np.ndarray, second_grey: np.ndarray, inside: np.ndarray, resampled: bool) -> None:
        self._inside = inside
        self._highest_bar = _HIGHEST_BAR_IF_RESAMPLED if resampled else _HIGHEST_BAR
        local_range = cv2.morphologyEx(cv2.min(first_grey, second_grey), cv2.MORPH_GRADIENT, np.ones((5, 5), np.uint8))
        self._weights = inside / (local_range * np.float32(_EDGE_TOLERANCE) + np.float32(_BASE_TOLERANCE))

    def in_brightness(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return self._against_noise(self._residual(first, second))

    def in_colour(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Of YCrCb pictures."""
        _, red, blue = cv2.split(self._residual(first, second))
        return self._against_noise(cv2.max(red, blue) * np.float32(_CHROMA_WEIGHT))

    def _residual(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        residual = cv2.GaussianBlur(cv2.subtract(first, second, dtype=cv2.CV_32F), (5, 5), 1.0)
        exposure = np.clip(cv2.mean(residual, self._inside), -2 * _BASE_TOLERANCE, 2 * _BASE_TOLERANCE)
        return cv2.absdiff(residual, exposure)

    def _against_noise(self, residual: np.ndarray) -> np.ndarray:
        excess = residual * self._weights
        return excess / min(max(_NOISE_MULTIPLE * cv2.mean(excess, self._inside)[0], _LOWEST_BAR), self._highest_bar)
