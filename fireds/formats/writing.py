"""The writers by format, and the file names that they need."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Protocol

from fireds.formats import coco, cvat, labelme, voc, yolo
from fireds.formats.dataset import LabelFormat, Sample
from fireds.formats.files import UNPRINTABLE

_UNPORTABLE = re.compile(r'[<>:"/\\|?*]|' + UNPRINTABLE.pattern)
# Names that Windows or a labelling tool has another use for.
_RESERVED = re.compile(r"classes|con|prn|aux|nul|com\d|lpt\d")
_MAX_STEM_BYTES = 230


class Writer(Protocol):
    def image_path(self, split: str, name: str) -> str:
        """Where an image goes."""

    def label_files(self, samples: Sequence[Sample], classes: Sequence[str]) -> Iterator[tuple[str, bytes]]:
        """The path and content of every other file."""


WRITERS: dict[LabelFormat, Writer] = {
    LabelFormat.YOLO: yolo,
    LabelFormat.COCO: coco,
    LabelFormat.CVAT: cvat,
    LabelFormat.LABELME: labelme,
    LabelFormat.VOC: voc,
}


def unique_stems(stems: Iterable[str], tags: Iterable[str]) -> list[str]:
    """The stems as they are, but for those that would clash on any file system: these get their tag appended."""
    portable = [_portable(stem) for stem in stems]
    keys = [unicodedata.normalize("NFC", stem).casefold() for stem in portable]
    uses = Counter(keys)
    taken, unique = set(keys), []
    for stem, key, tag in zip(portable, keys, tags, strict=True):
        if uses[key] > 1 or _RESERVED.fullmatch(key):
            while key in taken:
                stem, key = f"{stem}_{tag}", f"{key}_{tag}"
            taken.add(key)
        unique.append(stem)
    return unique


def _portable(stem: str) -> str:
    # Tools skip files whose names start with a dot, and strip the lines of a list.
    stem = _UNPORTABLE.sub("_", stem).encode()[:_MAX_STEM_BYTES].decode(errors="ignore")
    return stem.strip().lstrip(". ") or "image"
