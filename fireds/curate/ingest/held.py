"""Files that the workspace holds itself: unpacked archives, video frames and pictures taken out of label files."""

import json
import os
import shutil
from collections.abc import Callable, Collection
from pathlib import Path, PurePosixPath
from typing import Any

from fireds.curate.files import file_md5
from fireds.errors import UserError
from fireds.formats.files import MALFORMED
from fireds.formats.folders import is_clutter
from fireds.media.archives import unpack
from fireds.progress import track
from fireds.workspace.files import naming, write_atomically
from fireds.workspace.fingerprints import fingerprint

HELD = "held"
_RECORD = ".record"

Record = dict[str, Any]


def unpacked(workspace_root: Path, archive: Path) -> tuple[str, Record]:
    """The folder, and the members that were `left_out`."""
    return _hold(workspace_root, [archive], "unpacked", lambda folder: {"left_out": unpack(archive, folder)})


def frames(workspace_root: Path, video: Path, name: str, prefix: str, fps: float) -> tuple[str, Record]:
    """The folder, and the video's `md5`, its `problem` if any and its `frames`: their paths and seconds."""

    def extract(folder: Path) -> Record:
        from fireds.media.images import encode_jpeg
        from fireds.media.video import UnreadableVideoError, sample_frames

        md5 = file_md5(video)
        record: Record = {"md5": md5, "frames": {}, "problem": None}
        place = PurePosixPath(name)
        try:
            for frame in track(sample_frames(video, fps), f"Taking frames from {video.name}"):
                path = place.with_name(frame_name(place.stem, place.suffix, md5, frame.number))
                _write(folder / path, encode_jpeg(frame.picture))
                record["frames"][str(path)] = frame.seconds
        except UnreadableVideoError as error:
            record["problem"] = error.reason
        return record

    return _hold(workspace_root, [video], ["frames", name, prefix, fps], extract)


def frame_name(video_stem: str, video_suffix: str, video_md5: str, number: int) -> str:
    """Frames keep this name through an export, so it must tell two videos called clip.mp4 apart."""
    return f"{video_stem[:60]}_{video_md5[:6]}_{video_suffix[1:].lower()}-{number:06}.jpg"


def embedded_pictures(
    workspace_root: Path, root: Path, label_files: list[str], taken: Collection[str]
) -> tuple[str, Record]:
    """The folder, each label file's picture among its `paths`, and the `problems` of those that have none."""

    def extract(folder: Path) -> Record:
        from fireds.formats.labelme import embedded_picture

        record: Record = {"paths": {}, "problems": {}}
        for label_file in track(label_files, "Taking pictures out of label files"):
            try:
                content = embedded_picture(root / label_file)
            except UserError as error:
                record["problems"][label_file] = str(error)
                continue
            suffix = ".png" if content.startswith(b"\x89PNG") else ".jpg"
            name = label_file.rpartition(".")[0] + suffix
            record["paths"][label_file] = name = label_file + suffix if name in taken else name
            _write(folder / name, content)
        return record

    return _hold(workspace_root, [root / label_file for label_file in label_files], "embedded", extract)


def is_held(root: str) -> bool:
    return root.startswith(f"{HELD}/")


def is_intact(workspace_root: Path, folder: str) -> bool:
    """Whether its files are all there, at their sizes. Their times change when a workspace is copied."""
    place = f"{workspace_root / folder}{os.sep}"
    try:
        sizes = json.loads(Path(place + _RECORD).read_bytes())["sizes"]
        return all(os.path.getsize(place + name) == sizes[name] for name in sizes)  # noqa: PTH202 (a Path is slow)
    except (OSError, *MALFORMED):
        return False


def keep_only(workspace_root: Path, folders: Collection[str]) -> None:
    for folder in workspace_root.glob(f"{HELD}/*"):
        if f"{HELD}/{folder.name}" not in folders and folder.is_dir():
            (folder / _RECORD).unlink(missing_ok=True)
            shutil.rmtree(folder)


def _write(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with naming(path):
        path.write_bytes(content)


def _hold(
    workspace_root: Path, inputs: list[Path], recipe: object, fill: Callable[[Path], Record]
) -> tuple[str, Record]:
    """Fills a folder once for these files as they are now. The record is written last, so it marks a whole folder."""
    stats = [(str(path), (stat := path.stat()).st_size, stat.st_mtime_ns) for path in inputs]
    name = f"{HELD}/{fingerprint([stats, recipe])}"
    folder = workspace_root / name
    if not is_intact(workspace_root, name):
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        try:
            record: Record = fill(folder) | {"sizes": {}}
            # With the time of their origin, the tables come out the same whenever they are made.
            for path in folder.rglob("*"):
                os.utime(path, ns=(stats[0][2], stats[0][2]))
                if path.is_file() and not is_clutter(path.name):
                    record["sizes"][path.relative_to(folder).as_posix()] = path.stat().st_size
            write_atomically(folder / _RECORD, json.dumps(record).encode())
        finally:
            if not (folder / _RECORD).exists():
                shutil.rmtree(folder)
    return name, json.loads((folder / _RECORD).read_bytes())
