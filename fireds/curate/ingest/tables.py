"""Bringing the stored tables in line with the sources. Rows are sorted, so the order of ingesting leaves no trace."""

import os
from collections import Counter

import pandas as pd

from fireds.curate.ingest.pictures import Facts, scan_pictures
from fireds.curate.ingest.reading import Found
from fireds.curate.ingest.rows import Rows, add_rows
from fireds.curate.ingest.sources import Origin, Source
from fireds.workspace.columns import among
from fireds.workspace.schemas import BOXES, FINDINGS, IMAGES, SELECTION, SOURCES, Table
from fireds.workspace.store import Change
from fireds.workspace.thumbnails import ThumbnailStore


def store(
    change: Change, found: list[Found], before: dict[str, Source], thumbnails: ThumbnailStore
) -> dict[str, Counter[str]]:
    """Replaces the rows of these origins. Returns each source's numbers of new, changed and gone pictures."""
    images, boxes, findings = change.read(IMAGES), change.read(BOXES), change.read(FINDINGS)
    outdated = pd.Series(False, images.index)
    outdated_findings = pd.Series(False, findings.index)
    rows = Rows()
    for each in found:
        name = each.source.name
        origins = before[name].origins if name in before else []
        stored = {}
        if old := next((origin for origin in origins if origin.prefix == each.origin.prefix), None):
            own = images["source"].eq(name) & images["root"].isin(old.roots)
            outdated |= own
            outdated_findings |= findings["source"].eq(name) & _findings_of(old, origins, findings["path"])
            columns = (images.loc[own, column].tolist() for column in ("root", "relative_path", *Facts._fields))
            stored = {(root, path): Facts(*facts) for root, path, *facts in zip(*columns, strict=True)}
        each.origin.last = add_rows(rows, each, stored, change.root, thumbnails)

    new_images = _write(change, IMAGES, images[~outdated], rows.images, ["source", "relative_path", "id"])
    _write(change, BOXES, boxes[~among(boxes["image_id"], images.loc[outdated, "id"])], rows.boxes, ["image_id"])
    _write(change, FINDINGS, findings[~outdated_findings], rows.findings, FINDINGS.schema.names)
    return _differences(images[outdated], new_images)


def store_sources(change: Change, sources: dict[str, Source]) -> None:
    change.write(SOURCES, pd.DataFrame([sources[name].row() for name in sorted(sources)]))


def forget(change: Change, name: str) -> None:
    images = change.read(IMAGES)
    ids, names = images.loc[images["source"] == name, "id"], pd.Series([name])
    for table, column, values in [
        (IMAGES, "source", names),
        (FINDINGS, "source", names),
        (SOURCES, "name", names),
        (BOXES, "image_id", ids),
        (SELECTION, "image_id", ids),
    ]:
        if change.has(table):
            rows = change.read(table)
            change.write(table, rows[~among(rows[column], values)])


def restore_thumbnails(change: Change, lacking: set[str], thumbnails: ThumbnailStore) -> None:
    images = change.read(IMAGES)
    rows = images.loc[among(images["md5"], pd.Index(list(lacking))), ["root", "relative_path"]].itertuples(index=False)
    scan_pictures([str(change.root / root / path) for root, path in rows], thumbnails, "Making thumbnails")


def _findings_of(origin: Origin, origins: list[Origin], paths: pd.Series) -> pd.Series:
    """A finding belongs to the origin with the longest path that leads to it."""

    def under(path: str) -> pd.Series:
        return paths.eq(path) | paths.str.startswith(path + os.sep)

    own = under(origin.path)
    for other in origins:
        if other.path.startswith(origin.path + os.sep):
            own &= ~under(other.path)
    return own


def _write(change: Change, table: Table, kept: pd.DataFrame, rows: list[tuple], order: list[str]) -> pd.DataFrame:
    """Returns the new rows."""
    added = pd.DataFrame(rows, columns=table.schema.names)
    parts = [part for part in (kept, added) if len(part)] or [kept]
    change.write(table, pd.concat(parts).sort_values(order, kind="stable"))
    return added


def _differences(old: pd.DataFrame, new: pd.DataFrame) -> dict[str, Counter[str]]:
    old_md5s = dict(zip(old["id"].tolist(), old["md5"].tolist(), strict=True))
    differences: dict[str, Counter[str]] = {name: Counter() for name in new["source"].unique()}
    for identity, name, md5 in zip(*(new[column].tolist() for column in ("id", "source", "md5")), strict=True):
        if (old_md5 := old_md5s.pop(identity, None)) != md5:
            differences[name]["changed" if old_md5 else "new"] += 1
    for name in old.loc[among(old["id"], pd.Index(list(old_md5s))), "source"]:
        differences[name]["gone"] += 1
    return differences
