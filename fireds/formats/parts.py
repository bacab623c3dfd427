"""A path that names part of a dataset, such as `set/images` or `set/train`, is read with the labels around it."""

from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from fireds.formats.folders import Listing, is_role, list_files, parts_of, split_of_folder_name

_IMAGE_FOLDERS = ("images", "jpegimages")
_LABEL_FOLDERS = ("labels", "annotations")


def dataset_around(path: Path) -> tuple[Path, list[str]] | None:
    """The dataset's folder and the parts of it that are meant. A folder of labels stands for their images."""
    folder = path if path.is_dir() else path.parent
    root, meant = folder, [path]
    holder = folder.parent if split_of_folder_name(folder.name) else folder
    if holder.name.lower() in _IMAGE_FOLDERS + _LABEL_FOLDERS:
        images, labels = (_subfolders(holder.parent, names) for names in (_IMAGE_FOLDERS, _LABEL_FOLDERS))
        if images and labels:
            root = holder.parent
            if holder in labels and path == folder:
                meant += [each / folder.relative_to(holder) for each in images]
    if split_of_folder_name(root.name) and (root.parent / "data.yaml").is_file():
        root = root.parent
    return None if root == folder else (root, [each.relative_to(root).as_posix() for each in meant])


def list_around(root: Path, parts: Collection[str]) -> Listing:
    """What may speak of these parts. Other folders beside them may be anything, and are not entered."""
    tops = {parts_of(part)[0] for part in parts}

    def belongs(name: str) -> bool:
        return not parts or name in tops or is_role(name) or name.lower() == "imagesets"

    return list_files(root, enters=belongs)


def _subfolders(folder: Path, names: Collection[str]) -> list[Path]:
    with suppress(PermissionError):
        return sorted(path for path in folder.iterdir() if path.name.lower() in names and path.is_dir())
    return []
