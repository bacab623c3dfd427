"""Files that say which images are in which split: train.txt, VOC's ImageSets, and the paths in a data.yaml."""

import re
from collections.abc import Collection, Mapping

from fireds.formats.dataset import UNSPLIT
from fireds.formats.folders import lineage, name_of, parts_of, split_of_file, stem_of

# VOC's lists for one class say after each name whether the class is present.
_PRESENCE = re.compile(r"\s+(-1|0|1)$")
_OTHER_TASKS = ("imagesets/segmentation/", "imagesets/layout/", "imagesets/action/")


def split_of_list(path: str, text_files: Collection[str]) -> str | None:
    if any(task in path.lower() for task in _OTHER_TASKS):
        return None
    if stem_of(path) == "trainval":
        beside = path.removesuffix(name_of(path))
        return None if f"{beside}train.txt" in text_files or f"{beside}val.txt" in text_files else "train"
    return split_of_file(path)


def spellings(line: str) -> list[str]:
    """What a line of a list may name."""
    line = line.strip().strip('"')
    return list(dict.fromkeys([line, _PRESENCE.sub("", line)])) if line else []


def described_places(folder: str, splits: Mapping[str, str], present: Collection[str]) -> dict[str, str]:
    """The splits of the folders and files in `present` that a data.yaml in `folder` names.

    Its paths are often from another machine, so their ends are tried. One place alone says nothing about splits.
    """
    places: dict[str, str] = {}
    for stated, split in splits.items():
        parts = [part for part in parts_of(stated) if part not in ("", ".", "..")]
        tails = ("/".join(parts_of(folder) + parts[start:]) for start in range(len(parts)))
        if (place := next((tail for tail in tails if tail in present), None)) and name_of(place) != UNSPLIT:
            places.setdefault(place, split)
    return places if len(set(places.values())) > 1 else {}


def described_split(folder: str, places: Mapping[str, str]) -> str | None:
    return next((places[place] for place in lineage(folder) if place in places), None)
