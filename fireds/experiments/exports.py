"""The copies that training reads instead of the user's files: shrunk, and shared by all runs of the same data."""

from pathlib import Path

import pandas as pd
from filelock import FileLock

from fireds.curate.export import export_images
from fireds.experiments.data import RunData
from fireds.experiments.runs import Run
from fireds.workspace.files import write_atomically
from fireds.workspace.store import Workspace


def export_folder(workspace: Workspace, run: Run) -> Path:
    return workspace.root / "training" / f"{run.record.data_fingerprint}-{run.record.settings.imgsz}"


def exported_paths(folder: Path) -> pd.Series | None:
    """The path of each train and val image's copy, by id; None if there is no export."""
    index = folder.with_suffix(".parquet")
    if not (index.is_file() and folder.is_dir()):
        return None
    return f"{folder}/" + pd.read_parquet(index).set_index("id")["file"]


def ensure_export(folder: Path, data: RunData, imgsz: int) -> pd.Series:
    """`exported_paths`, after writing the export if need be."""
    folder.parent.mkdir(exist_ok=True)
    with FileLock(folder.with_suffix(".lock")):
        while (paths := exported_paths(folder)) is None:
            images = data.images[data.images["split"] != "test"].sort_values("id")
            index = images[["id"]].assign(file=export_images(images, data.boxes, folder, resize=imgsz))
            write_atomically(folder.with_suffix(".parquet"), index.to_parquet(index=False))
        return paths
