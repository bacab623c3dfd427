"""Which source each given path belongs to. A path never takes the place of different data."""

import itertools
import shlex
from collections.abc import Iterable
from copy import deepcopy
from dataclasses import replace
from functools import cache
from pathlib import Path

from fireds.curate.files import file_md5
from fireds.curate.ingest import held
from fireds.curate.ingest.sources import Origin, Reading, Source, Target
from fireds.errors import UserError
from fireds.formats.folders import is_role, list_files
from fireds.formats.parts import dataset_around
from fireds.media.archives import ARCHIVE_SUFFIXES
from fireds.progress import log


def origins_of(paths: Iterable[Path | str], workspace_root: Path) -> list[Origin]:
    """In sorted order, and without those that lie inside another."""
    origins: dict[tuple[str, str], Origin] = {}
    others = []
    kinds_in = cache(_kinds_in)
    for path in sorted({_existing(path, workspace_root) for path in paths}):
        if not (origin := _origin_of(path, None if path.is_dir() else kinds_in(path.parent).get(path.name))):
            others.append(path)
        elif (same := origins.setdefault((origin.path, origin.kind), origin)) is not origin:
            same.files = _together(same, origin)
    for path in others:
        message = (
            f"{path} is not a folder, a zip or tar archive, a picture or a video. "
            "For labels, name the folder that holds them and their pictures; unpack any other archive first."
        )
        if not origins:
            raise UserError(message)
        # A wildcard also names the label files beside the pictures, and those are read with them.
        if not any(path.is_relative_to(origin.path) for origin in origins.values()):
            log.warning("Left out: %s", message)
    folders = [origin for origin in origins.values() if origin.kind == "folder"]
    return [
        origin
        for origin in origins.values()
        if origin.kind == "archive" or not any(folder is not origin and folder.covers(origin) for folder in folders)
    ]


def place(origins: list[Origin], name: str | None, sources: dict[str, Source], workspace_root: Path) -> list[Target]:
    """Puts each origin into `sources`: where it already is, where it was before it moved, or as a new one."""
    given = {origin.path for origin in origins}
    if name is not None:
        sources.setdefault(name, Source(name))
    placed = []
    for new in origins:
        stored = [(source, old) for source in sources.values() for old in source.origins]
        candidates = [(source, old) for source, old in stored if name == source.name or not (name or old.gap)]
        if same := [(source, old) for source, old in candidates if _is_same(old, new, named=name is not None)]:
            for source, old in _with_shares(same, stored):
                old.files = sorted(set(_together(old, new)))
                placed.append((source, old))
            continue
        for source, old in stored:
            if old.path == new.path and not old.gap and not (old.files and new.files) and old.kind != "photos":
                log.warning("%s is the source %s too; dedupe will drop the copies.", new.path, source.name)
        movable = (
            (source, old)
            for source, old in candidates
            if old.path not in given and (name or (old.is_gone and _is_whole(old) == _is_whole(new)))
        )
        if moved := next((pair for pair in movable if _has_moved(pair[1], new, workspace_root)), None):
            source, old = moved
            log.info("The source %s has moved from %s to %s.", source.name, old.path, new.path)
            for source, old in _with_shares([moved], stored):
                keeps_parts = new.kind == "folder" and not new.files and old.kind == "folder" and not _is_whole(old)
                old.path, old.kind, old.files = new.path, new.kind, old.files if keeps_parts else list(new.files)
                placed.append((source, old))
        else:
            source_name = name or _free_name(new, sources)
            source = sources.setdefault(source_name, Source(source_name))
            _add(source, new)
            placed.append((source, new))
    return placed


def place_other_gaps(placed: list[Target], sources: dict[str, Source]) -> list[Target]:
    """New sources for those images of a mixed export that label fewer classes than the rest."""
    present = {(origin.path, origin.gap, *origin.files) for source in sources.values() for origin in source.origins}
    added = []
    for source, origin in placed:
        for gap in origin.last.other_gaps:
            if (origin.path, gap, *origin.files) not in present:
                name = _first_free([f"{source.name}-{gap}-unknown"], set(sources))
                log.info("Some images in %s do not label %s, so they are the source %s.", origin.path, gap, name)
                share = replace(deepcopy(origin), prefix="", gap=gap, last=Reading())
                sources[name] = Source(name, [share], source.stated_labels)
                added.append((sources[name], share))
    return added


def _with_shares(targets: list[Target], stored: list[Target]) -> list[Target]:
    """The sources that a mixed export was shared out to go along with it."""
    places = [origin.places for _, origin in targets]
    return targets + [pair for pair in stored if pair[1].gap and pair[1].places in places and pair not in targets]


def _existing(given: Path | str, workspace_root: Path) -> Path:
    path = Path(given).expanduser()
    if not str(given).strip() or not path.exists():
        raise UserError(f"There is no file or folder at {shlex.quote(str(given))}. Check the path.")
    # A link to a file keeps its own name: what it points to may have no suffix.
    path = path.resolve() if path.is_dir() else path.parent.resolve() / path.name
    if str(path).encode(errors="replace").decode() != str(path):
        raise UserError(f"The path {str(path)!a} is not valid UTF-8. Rename it.")
    if path == workspace_root or path.is_relative_to(workspace_root / held.HELD):
        raise UserError(
            f"{path} is the workspace's own. Name another --workspace, or take pictures out with: fireds export"
        )
    return path


def _kinds_in(folder: Path) -> dict[str, str]:
    return {name: kind for kind, names in list_files(folder, [""]).files.items() for name in names}


def _origin_of(path: Path, file_kind: str | None) -> Origin | None:
    if (path.is_dir() or file_kind == "image") and (around := dataset_around(path)):
        return Origin(str(around[0]), "folder", around[1])
    if path.is_dir():
        return Origin(str(path), "folder")
    if file_kind == "yaml":
        return Origin(str(path.parent), "folder")
    if file_kind == "image":
        return Origin(str(path.parent), "photos", [path.name])
    if file_kind == "video":
        return Origin(str(path), "video")
    return Origin(str(path), "archive") if path.name.lower().endswith(ARCHIVE_SUFFIXES) else None


def _is_same(old: Origin, new: Origin, named: bool) -> bool:
    if (old.path, old.kind) != (new.path, new.kind):
        return False
    if _is_whole(old):  # Options that are meant for a few images must not reach the rest.
        return _is_whole(new)
    return named or not set(old.files).isdisjoint(new.files)


def _is_whole(origin: Origin) -> bool:
    return not origin.files or any(map(is_role, origin.files))


def _together(one: Origin, other: Origin) -> list[str]:
    """No `files` means the whole folder."""
    return [*one.files, *other.files] if one.files and other.files else []


def _has_moved(old: Origin, new: Origin, workspace_root: Path) -> bool:
    if old.kind != new.kind and {old.kind, new.kind} != {"folder", "archive"}:
        return False
    if new.kind == "video":
        # By name first, or each new video would be hashed once for every stored one.
        md5 = old.last.sample.get(Path(new.path).name)
        return md5 is not None and md5 == file_md5(Path(new.path))
    if new.kind == "photos" and set(old.files).isdisjoint(new.files):
        return False
    root = workspace_root / held.unpacked(workspace_root, Path(new.path))[0] if new.kind == "archive" else new.folder
    sample = old.last.sample
    found = sum((root / name).is_file() and file_md5(root / name) == md5 for name, md5 in sample.items())
    # While the old place is still there, only a whole copy of it counts.
    return found > 0 and found >= (len(sample) / 2 if old.is_gone else len(sample))


def _add(source: Source, new: Origin) -> None:
    another = "Give it another name with --source"
    forget = f"forget the source first with: fireds remove {shlex.quote(source.name)}"
    for old in source.origins:
        if "archive" not in (old.kind, new.kind) and (old.covers(new) or new.covers(old)):
            raise UserError(f"{new.path} overlaps {old.path}, of the source {source.name}. {another}, or {forget}")
        if old.is_gone and not old.is_held:
            raise UserError(
                f"The source {source.name} was read from {old.path}, which is gone, and {new.path} holds other "
                f"pictures. {another}, or {forget}"
            )
    if source.origins:
        if any(old.last.signature for old in source.origins):
            log.info("Adding %s to the source %s, which keeps what it has.", new.path, source.name)
        # Class numbers and formats are facts of one folder; the other options belong to the source.
        latest = source.origins[-1].options
        new.options = replace(latest, classes=None, label_format=None, class_map=dict(latest.class_map))
        new.options.reviewed, new.options.reviewed_marks = None, []
        new.prefix = _first_free([Path(new.path).name], {old.prefix[:-2] for old in source.origins}) + "//"
    source.origins.append(new)


def _free_name(origin: Origin, sources: dict[str, Source]) -> str:
    path = Path(origin.path, *origin.files) if origin.kind == "photos" and len(origin.files) == 1 else Path(origin.path)
    name = (path.name if path.is_dir() else path.stem.removesuffix(".tar")) or "source"
    is_part = origin.kind == "folder" and not _is_whole(origin)
    longer = "-".join([name, *origin.files[0].split("/")]) if is_part else f"{path.parent.name}-{name}"
    free = _first_free([name, longer], set(sources))
    if free != name:
        log.info("There is another source named %s, so %s is named %s.", name, path, free)
    return free


def _first_free(names: list[str], taken: set[str]) -> str:
    numbered = (f"{names[0]}-{number}" for number in itertools.count(2))
    return next(name for name in itertools.chain(names, numbered) if name not in taken)
