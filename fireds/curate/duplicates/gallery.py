"""The distinct pictures of a workspace, described for search and ready to be aligned."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from fireds.curate.duplicates import alignment, cells, descriptors, lookalikes, views
from fireds.curate.duplicates.arrays import hash_rows, in_batches, positions
from fireds.curate.duplicates.cache import Cache, Memo
from fireds.media.images import read_image
from fireds.media.thumbnails import THUMBNAIL_SIDE
from fireds.progress import map_on_all_cores
from fireds.workspace.thumbnails import ThumbnailStore

_BATCH = 32
_VIEW = np.dtype(
    [
        ("key", np.uint64),  # The picture's key, plus one for its second view.
        ("frame", np.float32, (3, 3)),
        ("padded", bool),
        ("phash", np.uint64),
        ("shape", np.uint8),
        ("sketch", np.uint8, (views.SKETCH_SIDE, views.SKETCH_SIDE)),
        ("colours", np.int16, lookalikes.SIZE),
        ("spectrum", np.int8, descriptors.SPECTRUM_SIZE),
        ("plain", np.int16, descriptors.SIZE),
        ("filed_in", np.int16, cells.FILINGS),
        ("looks_in", np.int16, descriptors.VARIANTS.shape[1]),
    ]
)
_ALIGNMENT = np.dtype([("transform", np.float32, (3, 3)), ("score", np.float32)])


class Gallery:
    """Pictures are numbered in the order of their MD5s, and views in the order of their pictures."""

    def __init__(self, images: pd.DataFrame, thumbnails: ThumbnailStore, cache: Cache) -> None:
        distinct = images.drop_duplicates("md5").sort_values("md5")
        self.md5s: list[str] = distinct["md5"].tolist()
        self.cache = cache
        self._thumbnails = thumbnails
        self.keys = np.array([int(md5[:15], 16) * 2 for md5 in self.md5s], np.uint64)
        # Zeroed memory costs nothing until it is used, and a later run needs few textures.
        self._textures = np.zeros((2, len(self.md5s), views.SIDE, views.SIDE), np.int8)
        self._has_textures = np.zeros(len(self.md5s), bool)
        self._alignments = Memo(cache, "alignments", _ALIGNMENT)

        self.views = self._described_views((distinct["width"] / distinct["height"]).to_numpy())
        self.picture_of = positions(self.keys, self.views["key"] & ~np.uint64(1))
        self.first_view = positions(self.views["key"], self.keys)

    def __len__(self) -> int:
        return len(self.md5s)

    def numbers(self, md5s: pd.Series) -> np.ndarray:
        """The pictures with these MD5s; -1 for an unknown one."""
        return pd.Index(self.md5s, dtype="str").get_indexer(pd.Index(md5s))

    def align(self, first: np.ndarray, second: np.ndarray, guesses: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Aligns pairs of views and scores them. Transforms, given and returned, are between the whole pictures."""
        steps = np.rint(guesses[:, :2].reshape(-1, 6) * 1024).astype(np.int64)
        guesses = np.concatenate([steps.reshape(-1, 2, 3) / 1024, np.tile([0, 0, 1], (len(steps), 1, 1))], axis=1)
        keys = hash_rows(self.views["key"][first], self.views["key"][second], *steps.T)
        rows = self._alignments.get(keys, lambda new: self._measure(first[new], second[new], guesses[new]))
        return rows["transform"].astype(float), rows["score"].astype(float)

    def between_pictures(self, first: np.ndarray, second: np.ndarray, transforms: np.ndarray) -> np.ndarray:
        """Transforms between views, restated for their whole pictures."""
        return self.views["frame"][second] @ transforms @ np.linalg.inv(self.views["frame"][first])

    def decoded(self, pictures: np.ndarray) -> np.ndarray:
        """The thumbnails, as YCrCb."""
        contents = self._thumbnails.get_many([self.md5s[picture] for picture in pictures])
        bgr = np.concatenate([read_image(content) for content in contents])
        return cv2.cvtColor(bgr, cv2.COLOR_BGR2YCrCb).reshape(len(pictures), THUMBNAIL_SIDE, THUMBNAIL_SIDE, 3)

    def save(self) -> None:
        self._alignments.save()

    def _measure(self, first: np.ndarray, second: np.ndarray, guesses: np.ndarray) -> np.ndarray:
        wanted = np.unique(self.picture_of[np.concatenate([first, second])])
        for _ in map_on_all_cores(self._make_views, _batches(wanted[~self._has_textures[wanted]]), "Loading pictures"):
            pass
        guesses = np.linalg.inv(self.views["frame"][second]) @ guesses @ self.views["frame"][first]

        def measure(batch: slice) -> np.ndarray:
            transforms, scores = alignment.align(
                self._texture(first[batch]), self._texture(second[batch]), guesses[batch]
            )
            rows = np.empty(len(scores), _ALIGNMENT)
            rows["transform"], rows["score"] = self.between_pictures(first[batch], second[batch], transforms), scores
            return rows

        return in_batches(measure, len(first), alignment.BATCH, "Aligning pairs")

    def _texture(self, view: np.ndarray) -> np.ndarray:
        picture = self.picture_of[view]
        return self._textures[view - self.first_view[picture], picture]

    def _described_views(self, aspects: np.ndarray) -> np.ndarray:
        stored = self.cache.load("views").get("views", np.empty(0, _VIEW))
        new = np.flatnonzero(positions(stored["key"], self.keys) < 0)
        if len(new):
            described = map_on_all_cores(
                lambda batch: self._describe(batch, aspects), _batches(new), "Describing pictures"
            )
            stored = np.concatenate([stored, *described])
            stored = stored[np.argsort(stored["key"])]
            self.cache.save("views", {"views": stored})
        return stored[positions(self.keys, stored["key"] & ~np.uint64(1)) >= 0]

    def _describe(self, pictures: np.ndarray, aspects: np.ndarray) -> np.ndarray:
        made, thumbnails = self._make_views(pictures)
        owners = pictures[made.picture]
        rows = np.zeros(len(owners), _VIEW)
        rows["key"] = self.keys[owners] + made.is_second
        rows["frame"], rows["padded"], rows["sketch"], rows["phash"] = made.frame, made.padded, made.sketch, made.phash
        rows["colours"] = lookalikes.colour_descriptors(thumbnails)[made.picture]
        rows["shape"] = descriptors.shapes(aspects[owners] * made.frame[:, 0, 0] / made.frame[:, 1, 1])
        rows["spectrum"] = descriptors.spectra(made.texture)
        varied = descriptors.varied(rows["spectrum"], rows["shape"])
        rows["plain"] = varied[:, 0]
        rows["filed_in"], rows["looks_in"] = cells.filing_cells(varied[:, 0]), cells.best_cell(varied)
        return rows

    def _make_views(self, pictures: np.ndarray) -> tuple[views.Views, np.ndarray]:
        thumbnails = self.decoded(pictures)
        made = views.make_views(np.ascontiguousarray(thumbnails[..., 0]))
        self._textures[made.is_second.astype(int), pictures[made.picture]] = made.texture
        self._has_textures[pictures] = True
        return made, thumbnails


def _batches(pictures: np.ndarray) -> list[np.ndarray]:
    return [pictures[start : start + _BATCH] for start in range(0, len(pictures), _BATCH)]


@contextmanager
def open_gallery(workspace_root: Path, images: pd.DataFrame) -> Iterator[Gallery]:
    # The work is already spread over the cores in batches; the libraries' own threads would only get in the way.
    threads = cv2.getNumThreads()
    cv2.setNumThreads(0)
    try:
        with ThumbnailStore(workspace_root) as thumbnails, threadpool_limits(1, "blas"):
            gallery = Gallery(images, thumbnails, Cache(workspace_root))
            yield gallery
            gallery.save()
    finally:
        cv2.setNumThreads(threads)
