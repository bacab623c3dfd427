"""An index that spares the search all but a few percent of the pairs.

A cell is a fixed random direction. A view is filed in the cells that its descriptor points to most, and each variant
looks in its one best cell. Nothing is learnt from the data, so whether two views meet depends on those two alone.
"""

import hashlib
from functools import cache

import numpy as np

from fireds.curate.likeness.descriptors import SIZE

COUNT = 1024
FILINGS = 48


@cache
def _directions() -> np.ndarray:
    """Half the cells; the rest are their opposites. Drawn from a hash, which no library upgrade can change."""
    draws = np.frombuffer(hashlib.shake_128(b"fireds").digest(SIZE * COUNT // 2), np.uint8).reshape(SIZE, -1)
    return np.where(draws & 1, 1, -1).astype(np.float32)


def best_cell(descriptors: np.ndarray) -> np.ndarray:
    leanings = descriptors.reshape(-1, SIZE) @ _directions()
    strongest = np.abs(leanings).argmax(axis=1)
    opposite = leanings[np.arange(len(leanings)), strongest] < 0
    return (strongest + opposite * (COUNT // 2)).astype(np.int16).reshape(descriptors.shape[:-1])


def filings_among(view_count: int) -> int:
    """How many of its cells a view is filed in. Fewer among many views, which costs some of the weakest matches."""
    return FILINGS if view_count <= 8_000 else FILINGS // 2 if view_count <= 70_000 else FILINGS // 4


def filing_cells(descriptors: np.ndarray) -> np.ndarray:
    """Best first."""
    leanings = (descriptors @ _directions()).astype(np.int32)
    ranked = np.concatenate([leanings, -leanings], axis=1) * COUNT + np.arange(COUNT, dtype=np.int32)
    return (np.sort(ranked, axis=1)[:, : -FILINGS - 1 : -1] % COUNT).astype(np.int16)


def members(cells: np.ndarray) -> list[np.ndarray]:
    """For each cell, the flat indices at which it stands in `cells`."""
    flat = cells.ravel()
    return np.split(np.argsort(flat, kind="stable"), np.cumsum(np.bincount(flat, minlength=COUNT))[:-1])
