"""From thumbnails to the record by which each view is searched for."""

from pathlib import Path

import cv2
import numpy as np

from fireds.curate.likeness import borders, cells, colours, descriptors, views
from fireds.media.images import read_image
from fireds.media.thumbnails import THUMBNAIL_SIDE
from fireds.workspace.thumbnails import ThumbnailStore

VIEW = np.dtype(
    [
        ("key", np.uint64),  # The picture's key, plus one for its second view.
        ("frame", np.float32, (3, 3)),
        ("outline", np.uint8, borders.WHOLE_OUTLINE.shape),
        ("phash", np.uint64),
        ("shape", np.uint8),
        ("sketch", np.uint8, (views.SKETCH_SIDE, views.SKETCH_SIDE)),
        ("colours", np.int16, colours.SIZE),
        ("spectrum", np.int8, descriptors.SPECTRUM_SIZE),
        ("plain", np.int16, descriptors.SIZE),
        ("filed_in", np.int16, cells.FILINGS),
        ("looks_in", np.int16, descriptors.VARIANTS.shape[1]),
    ]
)
_FITS_IN_CPU_CACHE = 16


def picture_keys(md5s: list[str]) -> np.ndarray:
    """Even numbers, in the same order as the MD5s."""
    return np.array([int(md5[:15], 16) * 2 for md5 in md5s], np.uint64)


def describe(
    workspace_root: Path, md5s: list[str], aspects: np.ndarray, for_search: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The VIEW rows of these pictures, and their textures. What only a search needs can be left out."""
    with ThumbnailStore(workspace_root) as store:
        thumbnails = store.get_many(md5s)
    keys = picture_keys(md5s)
    parts = [np.s_[start : start + _FITS_IN_CPU_CACHE] for start in range(0, len(md5s), _FITS_IN_CPU_CACHE)]
    described = [_describe_pictures(thumbnails[part], keys[part], aspects[part]) for part in parts]
    rows, textures = map(np.concatenate, zip(*described, strict=True))
    if not for_search:
        return rows, textures

    varied = descriptors.varied(rows["spectrum"], rows["shape"])
    rows["plain"] = varied[:, 0]
    rows["filed_in"] = cells.filing_cells(varied[:, 0])
    for start in range(0, len(rows), _FITS_IN_CPU_CACHE):
        rows["looks_in"][start : start + _FITS_IN_CPU_CACHE] = cells.best_cell(
            varied[start : start + _FITS_IN_CPU_CACHE]
        )
    return rows, textures


def _describe_pictures(thumbnails: list[bytes], keys: np.ndarray, aspects: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    sheet = np.concatenate([read_image(thumbnail) for thumbnail in thumbnails])
    made = views.make_views(cv2.cvtColor(sheet, cv2.COLOR_BGR2GRAY).reshape(-1, THUMBNAIL_SIDE, THUMBNAIL_SIDE))
    rows = np.zeros(len(made.picture), VIEW)
    rows["key"] = keys[made.picture] + made.is_second
    rows["frame"], rows["outline"], rows["sketch"], rows["phash"] = made.frame, made.outline, made.sketch, made.phash
    rows["colours"] = colours.colour_descriptors(sheet)[made.picture]
    rows["shape"] = descriptors.shapes(aspects[made.picture] * made.frame[:, 0, 0] / made.frame[:, 1, 1])
    rows["spectrum"] = descriptors.spectra(made.texture)
    return rows, made.texture
