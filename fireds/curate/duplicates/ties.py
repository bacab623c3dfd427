"""What ties images to one scene without a look at their pixels."""

import numpy as np
import pandas as pd

# `clip_mp4-12_jpg.rf.<hash>.jpg` from Roboflow, `clip.mp4#t=1.5.jpg` from VoTT, or `clip.mp4_0012.png`.
_FRAME_NAME = r"(?i)^(.+[._](?:mp4|avi|mov|mkv|webm|mpe?g|m4v|wmv|flv))(?:[-_]|#t=)(?:frame[-_]?)?\d.*$"
_ROBOFLOW_NAME = r"^(.+)\.rf\.[0-9A-Za-z]+\.\w+$"


def recordings(images: pd.DataFrame) -> list[pd.Series]:
    """Columns in which equal values mean frames of one recording: by how they were ingested, and by name."""
    return [images["sequence"], _name_within_source(images, _FRAME_NAME)]


def roboflow_originals(images: pd.DataFrame) -> pd.Series:
    """The name of the upload that each file was made from. Generic names collide, so this alone ties nothing."""
    return _name_within_source(images, _ROBOFLOW_NAME)


def tied_pairs(values: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    """Positions of each row that has a value, and of the first row with the same value."""
    codes, _ = pd.factorize(values)
    rows = np.flatnonzero(codes >= 0)
    return rows, rows[np.unique(codes[rows], return_index=True)[1]][codes[rows]]


def _name_within_source(images: pd.DataFrame, pattern: str) -> pd.Series:
    names = images["relative_path"].str.replace(r"^.*/", "", regex=True)
    return images["source"] + "/" + names[names.str.match(pattern)].str.replace(pattern, r"\1", regex=True)
