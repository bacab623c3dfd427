"""Which images show a scene that a run has already seen."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from fireds.curate.duplicates import find_matches
from fireds.curate.ingest.held import file_md5
from fireds.curate.leaks import audit_official, find_leaks
from fireds.experiments.data import stored_data
from fireds.experiments.exports import export_folder, exported_paths
from fireds.experiments.runs import Run, run_with_weights
from fireds.media.images import read_image
from fireds.media.thumbnails import THUMBNAIL_SIDE, make_thumbnail
from fireds.progress import log, map_on_all_cores
from fireds.workspace.catalog import curated_images
from fireds.workspace.columns import among
from fireds.workspace.store import Snapshot, Workspace
from fireds.workspace.thumbnails import ThumbnailStore


def seen_by(workspace: Workspace, run: Run, parts: Sequence[str], images: pd.DataFrame) -> set[str]:
    """The ids of those `images` whose scene was in these parts of the run's data, whatever has happened since.

    Pictures are known by MD5, since an id can pass to another picture. A run that started from another's weights
    has seen what that one saw.
    """
    current = curated_images(workspace.snapshot())
    used = stored_data(run).images
    used = used[used["split"].isin(parts) & used["original_id"].isna()]
    known = among(current["md5"], used["md5"])
    gone = used[~among(used["md5"], current["md5"])]
    if len(gone):
        known |= among(current["id"], _alike(workspace, run, gone, current[among(current["group"], images["group"])]))
    in_known_scene = among(current["group"], current.loc[known, "group"])
    seen = set(current.loc[in_known_scene & among(current["id"], images["id"]), "id"])
    if earlier := started_from(workspace, run):
        seen |= seen_by(workspace, earlier, parts, images)
    return seen


def started_from(workspace: Workspace, run: Run) -> Run | None:
    """The earlier run that gave this one its initial weights."""
    found = run_with_weights(workspace, digest) if (digest := run.record.initial_weights) else None
    return found[0] if found and found[0].record.started < run.record.started else None


def leaking_from_train(snapshot: Snapshot, images: pd.DataFrame | None) -> set[str]:
    """The ids that `check` finds a scene in train for: among `images` or, without them, in the official splits."""
    if images is None:
        leaks = audit_official(snapshot).leaks
    else:
        leaks = find_leaks(snapshot, images[images["original_id"].isna()])
    return set(leaks.loc[leaks["match_split"] == "train", "image_id"])


def _alike(workspace: Workspace, run: Run, gone: pd.DataFrame, images: pd.DataFrame) -> pd.Series:
    """Pictures that have left the workspace are in no group, so their training copies are compared afresh."""
    folder = export_folder(workspace, run)
    paths = exported_paths(folder)
    if paths is None:
        log.warning(
            "Warning: %d images of run %s have left the workspace and %s lacks their copies, so other versions of them "
            "are recognised only by name.",
            *(len(gone), run.id, folder),
        )
        return gone["id"]
    with workspace.lock(), ThumbnailStore(workspace.root) as thumbnails:

        def add_thumbnail(path: str) -> str:
            md5 = file_md5(Path(path))
            thumbnails.add([(md5, make_thumbnail(read_image(path, THUMBNAIL_SIDE)))])
            return md5

        md5s = list(map_on_all_cores(add_thumbnail, paths[gone["id"]].tolist(), "Reading removed images"))
        copies = gone.assign(id="gone-" + gone["id"], md5=md5s, label_state="unlabelled")
        return find_matches(workspace.snapshot(), images, copies)["image_a"]
