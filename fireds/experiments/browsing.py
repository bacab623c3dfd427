"""The runs' stored predictions, judged, as tables for the app. No model is run."""

from collections.abc import Sequence

from fireds.experiments.mistakes import likely_mistakes
from fireds.experiments.predictions import already_predicted, run_detections
from fireds.experiments.runs import Run, find_run, list_runs
from fireds.experiments.scoring import DEFAULT_CONFIDENCE, GroundTruth
from fireds.experiments.scoring.matching import judge
from fireds.present.app.results import Results, ResultTables, RunTables
from fireds.progress import log
from fireds.workspace.catalog import curated_images
from fireds.workspace.fingerprints import fingerprint
from fireds.workspace.schemas import BOXES, DUPLICATES, IMAGES, SELECTION, SOURCES
from fireds.workspace.store import Snapshot, Workspace

_RUNS_BY_DEFAULT = 3


def results_to_browse(workspace: Workspace, run_ids: Sequence[str] = ()) -> Results:
    """Those runs, or else the newest finished ones. Label mistakes are those of `show mistakes`."""
    snapshot = workspace.snapshot()
    finished = [run for run in list_runs(workspace) if run.is_finished]
    runs = [find_run(workspace, run_id=run_id) for run_id in dict.fromkeys(run_ids)] or finished[:_RUNS_BY_DEFAULT]
    if not run_ids and len(runs) < len(finished):
        log.info("Showing the newest %d of %d runs. Choose others with --run ID.", len(runs), len(finished))
    if not runs:
        return Results()
    confidences = [DEFAULT_CONFIDENCE if run.outcome.confidence is None else run.outcome.confidence for run in runs]
    files = sorted(str(path) for run in finished for path in run.folder.glob("predictions/*/*.parquet"))
    tables = snapshot.fingerprint(SOURCES, IMAGES, BOXES, DUPLICATES, SELECTION)

    def load() -> ResultTables:
        judged = [_judged(snapshot, run, confidence) for run, confidence in zip(runs, confidences, strict=True)]
        return ResultTables(judged, likely_mistakes(workspace))

    key = fingerprint([files, tables, snapshot.state, confidences])
    return Results([f"{run.spec.name} {run.id[:6]}" for run in runs], key, load)


def _judged(snapshot: Snapshot, run: Run, confidence: float) -> RunTables:
    images, boxes = already_predicted(run, curated_images(snapshot)), snapshot.read(BOXES)
    detections = run_detections(run, images) if len(images) else boxes.head(0).assign(score=0.0)
    labels = dict(snapshot.read(SOURCES, ["name", "labels"]).to_numpy())
    truth = GroundTruth(images[images["label_state"] != "unlabelled"], boxes, labels)
    return RunTables(images["id"], *judge(truth, detections, confidence))
