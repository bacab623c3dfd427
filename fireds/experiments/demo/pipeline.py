"""`demo`: every stage, from ingest to bench, on synthetic pictures."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from fireds.curate.duplicates import dedupe
from fireds.curate.export import export
from fireds.curate.ingest import ingest
from fireds.curate.leaks import check
from fireds.curate.splits import split
from fireds.errors import UserError
from fireds.experiments.bench import BenchResult, bench
from fireds.experiments.demo import SOURCE_NAMES
from fireds.experiments.demo.datasets import SCENES, DemoData, write_datasets
from fireds.experiments.evaluation import Evaluation, evaluate_run
from fireds.experiments.training import train
from fireds.models.registry import resolve
from fireds.models.training.settings import DEMO_SETTINGS, TrainingSettings
from fireds.progress import log
from fireds.workspace.catalog import curated_images
from fireds.workspace.schemas import SOURCES, SPLITS
from fireds.workspace.store import Workspace

DEFAULT_FOLDER = Path("fireds-demo")
_TIMED_IMAGES = 20

Tell = Callable[[str], None]


@dataclass(frozen=True)
class Curated:
    planted: int
    copies_dropped: int
    leaks_found: int  # Of those planted in the official splits.
    scenes: int
    leaks_left: int  # In the new split.


@dataclass(frozen=True)
class DemoResult:
    workspace: Workspace
    curated: Curated
    evaluation: Evaluation
    bench: BenchResult


def demo(
    workspace: Workspace | None = None,
    tell: Tell = log.info,
    *,
    scenes: int = SCENES,
    settings: TrainingSettings = DEMO_SETTINGS,
) -> DemoResult:
    """Runs in `workspace`, unless that holds sources of the user's own; then, and by default, in DEFAULT_FOLDER."""
    from fireds.models.detectors.devices import find_device

    find_device(settings.device)
    workspace = _free_workspace(workspace)
    workspace.create()
    tell(f"This demo uses synthetic pictures, in {workspace.root}. Its scores say nothing about real fires.")
    with workspace.lock():
        curated = _curate(workspace, write_datasets(workspace.root / "synthetic", scenes), tell)

    tell("\nfireds train --model yolo-ar, with a quick recipe")
    spec = resolve("yolo-ar")
    run = train(workspace, spec, settings)
    evaluation = evaluate_run(workspace, run, device=settings.device)
    tell(f"\nfireds bench --model yolo-ar --images {_TIMED_IMAGES}")
    recipe = settings.model_dump(exclude={"device", "imgsz"})
    timed = bench(workspace, [spec], images=_TIMED_IMAGES, device=settings.device, **recipe)
    return DemoResult(workspace, curated, evaluation, timed)


def _free_workspace(wanted: Workspace | None) -> Workspace:
    default = Workspace(DEFAULT_FOLDER)
    for workspace in filter(None, (wanted, default)):
        if not workspace.exists() or workspace.snapshot().read(SOURCES)["name"].isin(SOURCE_NAMES).all():
            return workspace
        log.info("%s holds sources of your own, so the demo stays out of it.", workspace.root)
    raise UserError("The demo needs a workspace of its own. Name a new folder with --workspace.")


def _curate(workspace: Workspace, data: DemoData, tell: Tell) -> Curated:
    planted = len(data.copies)
    tell("\nfireds ingest: the layouts of D-Fire and FASDD, which number fire and smoke in opposite order")
    for name, folder in zip(SOURCE_NAMES, (data.dfire, data.fasdd), strict=True):
        (source,) = ingest(workspace, folder, source=name).sources
        tell(f"  {name}: {source.images} images, {source.boxes['fire']} fire and {source.boxes['smoke']} smoke boxes.")

    tell("\nfireds dedupe")
    dedupe(workspace)
    images = curated_images(workspace.snapshot()).set_index("path")
    pairs = (images.loc[[str(copy), str(original)]] for copy, original in data.copies)
    dropped = sum(pair["group"].nunique() == 1 and pair["kept"].sum() == 1 for pair in pairs)
    scenes = images["group"].nunique()
    tell(f"  Dropped {dropped} of the {planted} planted duplicates (identical, shrunk, mirrored). {scenes} scenes.")

    tell("\nfireds check --official")
    leaks = check(workspace, official=True).leaks
    found = len({str(copy) for copy, _ in data.copies}.intersection(leaks["path"]))
    tell(f"  Found {found} of the {planted} planted leaks: official test images with a copy in train.")

    tell("\nfireds split, and fireds check")
    sizes = split(workspace).balance.iloc[0]
    left = len(check(workspace).leaks)
    tell(f"  {', '.join(f'{sizes[name]} {name}' for name in SPLITS)}. Leaks: {left}.")

    tell("\nfireds export OUT --to yolo")
    tell(f"  Wrote {export(workspace, workspace.root / 'export').folder}")
    return Curated(planted, int(dropped), found, scenes, left)
