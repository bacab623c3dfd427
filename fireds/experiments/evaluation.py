"""Scoring runs on one shared set of images, none of whose scenes they have seen."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from fireds.curate.duplicates import ensure_deduplicated
from fireds.errors import UserError
from fireds.experiments.data import RunData, describe_left_out, official_data, scoring_data
from fireds.experiments.predictions import run_detections
from fireds.experiments.runs import Run, installed_versions, versions_text
from fireds.experiments.scoring import DEFAULT_CONFIDENCE, Scores, score
from fireds.experiments.seen import leaking_from_train, seen_by, started_from
from fireds.workspace.columns import among
from fireds.workspace.schemas import CLASSES, SPLITS
from fireds.workspace.store import Workspace

SHOWN = [
    *("scope", "name", "images", "boxes", "map50", "map50_low", "map50_high", "map50_95"),
    *("precision", "recall", "f1", "false_alarm_rate", "image_recall"),
]


@dataclass(frozen=True)
class Evaluation:
    model: str
    scores: Scores
    provenance: dict[str, Any]
    notes: list[str]  # What a reader of the table must know.

    @property
    def table(self) -> pd.DataFrame:
        """The overall row first, and the provenance on every row."""
        table = self.scores.table.assign(**self.provenance)
        table.insert(0, "model", self.model)
        return table


def evaluate_run(
    workspace: Workspace,
    run: Run,
    part: str = "test",
    *,
    official: bool = False,
    device: str = "auto",
    imgsz: int | None = None,
) -> Evaluation:
    """Scores a run on a part of the current split or, three ways, of the sources' own."""
    data = data_to_score(workspace, part, official)
    return evaluate_runs(workspace, [run], data, part, keep_seen=official, device=device, imgsz=imgsz)[0]


def evaluate_runs(
    workspace: Workspace,
    runs: Sequence[Run],
    data: RunData,
    part: str = "test",
    *,
    keep_seen: bool = False,
    device: str = "auto",
    imgsz: int | None = None,
) -> list[Evaluation]:
    """Scores every run on the same images of `data`, so that their `scores.draws` are paired.

    A scene that any of them trained or validated on is left out for all. With `keep_seen`, and for runs on the very
    adopted split that they trained on, it stays: the rows `leaked` and `clean` then tell the two kinds apart.
    """
    ensure_deduplicated(workspace)
    on_own_adopted_split = data.split.is_adopted and all(run.record.split.key == data.split.key for run in runs)
    keep_seen |= on_own_adopted_split
    earlier = SPLITS[: min(SPLITS.index(part), 1) if keep_seen else SPLITS.index(part)]
    leaking = leaking_from_train(workspace.snapshot(), data.images) if on_own_adopted_split else set()
    distinct = {_history(run): run for run in runs}
    seen = {history: seen_by(workspace, run, earlier, data.part(part)) | leaking for history, run in distinct.items()}
    left_out = set() if keep_seen else set().union(*seen.values())
    data = data.without(left_out)
    if data.part(part).empty:
        raise UserError(
            f"No {part} image is left that shows a scene new to {' and '.join(run.describe() for run in runs)}. "
            "Train on the current split with: fireds train"
        )
    evaluations = []
    for run in runs:
        notes = [describe_left_out(count) for count in [run.record.partly_labelled_left_out] if count]
        if left_out:
            notes.append(f"Left out {len(left_out):,} {part} images whose scenes were trained or validated on.")
        if (start := run.record.settings.pretrained) and not started_from(workspace, run):
            notes.append(f"It started from {Path(start).name}, whose training images are not compared with these.")
        if part != "test":
            notes.append(f"These are {part} images, which flatter the model. Report its scores on test.")
        size = imgsz or run.record.settings.imgsz
        evaluations.append(
            evaluate_detections(
                run.spec.name,
                data,
                part,
                run_detections(run, data.part(part), device, size),
                run.outcome.confidence,
                leaked=seen[_history(run)] if keep_seen else None,
                provenance={"imgsz": size, "seen_left_out": len(left_out)} | run.provenance(),
                notes=notes,
            )
        )
    return evaluations


def _history(run: Run) -> tuple[str, str | None]:
    """Equal for runs that have seen the same pictures."""
    return run.record.data_fingerprint, run.record.initial_weights


def data_to_score(workspace: Workspace, part: str, official: bool) -> RunData:
    if part not in SPLITS:
        raise UserError(f"--split takes train, val or test, not {part!r}.")
    workspace.snapshot().require_images()
    if not official:
        return scoring_data(workspace, part)
    ensure_deduplicated(workspace)
    data = official_data(workspace.snapshot())
    if data.part(part).empty:
        raise UserError(f"No source came with labelled {part} images. Choose another --split, or leave out --official.")
    return data


def evaluate_detections(
    model: str,
    data: RunData,
    part: str,
    detections: pd.DataFrame,
    confidence: float | None,
    *,
    leaked: Collection[str] | None,
    provenance: Mapping[str, Any],
    notes: Sequence[str],
) -> Evaluation:
    """`confidence` is the one chosen on val, if any. `leaked` are the images with a scene in train, if any can be."""
    truth = data.truth(part)
    ids = truth.images["id"]
    is_leaked = among(ids, pd.Index(list(leaked or ()), dtype="str"))
    subsets = None if leaked is None else {"leaked": ids[is_leaked], "clean": ids[~is_leaked]}
    scores = score(truth, detections, DEFAULT_CONFIDENCE if confidence is None else confidence, subsets=subsets)

    chosen = "the default, as val has no right detection to choose by" if confidence is None else "chosen on val"
    facts = [
        f"Scored {len(ids):,} {part} images of {scores.overall['groups']:,} scenes (split: {data.split.description}).",
        f"Precision, recall, F1 and alarms are at confidence {scores.overall['confidence']:.3g}, {chosen}.",
    ]
    if leaked is not None:
        facts.append(
            f"Leak rate {is_leaked.mean():.1%}: {is_leaked.sum():,} of these images have their scene in train."
        )
    if truth.boxes.empty:
        facts.append("None of them has a box, so only false alarms can be scored.")
    for source in sorted(truth.images["source"].unique()):
        unknown = (label for label in CLASSES if label not in data.labels[source])
        facts += [f"{source} does not label {label}, so {label} is not scored there." for label in unknown]
    columns = {
        "confidence_from": "default" if confidence is None else "val",
        "split": part,
        "split_settings": data.split.description,
        "leak_rate": float(is_leaked.mean()),
        "test_fingerprint": data.fingerprint(part),
        **provenance,
        "versions": versions_text(installed_versions()),
    }
    return Evaluation(model, scores, columns, [*facts, *notes])
