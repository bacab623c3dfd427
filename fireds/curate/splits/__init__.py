"""Train, val and test, by whole scenes."""

from fireds.curate.splits.settings import SplitSettings
from fireds.curate.splits.stage import SplitResult, apply_split, ensure_split, save_split, split
from fireds.curate.splits.stored import StoredSplit, current_split, run_images, stored_split

__all__ = [
    "SplitResult",
    "SplitSettings",
    "StoredSplit",
    "apply_split",
    "current_split",
    "ensure_split",
    "run_images",
    "save_split",
    "split",
    "stored_split",
]
