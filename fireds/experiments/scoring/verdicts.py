"""The evaluator's verdict on each box, for those who want to look at them."""

import numpy as np
import pandas as pd

from fireds.experiments.scoring.matching import MOST_DETECTIONS, _coco_verdicts
from fireds.experiments.scoring.truth import GroundTruth


def judge(truth: GroundTruth, detections: pd.DataFrame, confidence: float) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The detections from `confidence` up, with `verdict` at IoU 0.5, and the true boxes that they miss.

    A verdict is tp, fp, or unscored where `score` leaves the detection out.
    """
    shown = detections[detections["score"] >= confidence].reset_index(drop=True)
    ranked = truth.scorable(shown.assign(row=shown.index)).sort_values("score", ascending=False, kind="stable")
    ranked = ranked.groupby(["image", "category"]).head(MOST_DETECTIONS)
    verdicts, found = np.full(len(shown), "unscored", object), np.zeros(len(truth.boxes), bool)
    verdicts[ranked["row"]] = "fp"
    contenders = ranked[ranked["image"].isin(truth.boxes["image"])]
    rows = contenders["row"].to_numpy()
    for each in _coco_verdicts(truth.boxes, contenders, ("all",)) if len(rows) else ():
        for number, partner in zip(each["dtIds"], each["dtMatches"][0], strict=True):
            if partner:
                verdicts[rows[number - 1]], found[partner - 1] = "tp", True
    return shown.assign(verdict=pd.array(verdicts, "str")), truth.boxes[~found]
