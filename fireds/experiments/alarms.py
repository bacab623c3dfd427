"""`bench --videos`: how soon each model rings, and how often for nothing."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from fireds.errors import UserError
from fireds.experiments.alarms_list import Clip
from fireds.experiments.choice import choose_models
from fireds.experiments.runs import Run
from fireds.models.spec import ModelSpec
from fireds.monitor.alarms import AlarmRule, Alarms
from fireds.monitor.feeds import Fault, recorded
from fireds.progress import track
from fireds.workspace.store import Workspace

if TYPE_CHECKING:
    from fireds.models.detectors.detector import Detector

ALARM_COLUMNS = [
    *("fires", "fires_caught", "median_time_to_alarm_s", "worst_time_to_alarm_s", "share_within_deadline"),
    *("false_alarms", "false_alarms_per_hour", "false_ringing_share"),
]
_NAMES_IN_A_NOTE = 10


@dataclass(frozen=True)
class VideoTrial:
    clips: Sequence[Clip]
    rule: AlarmRule
    deadline: float = 60.0
    confidence: float | None = None  # Default: each run's own, chosen on val.

    def __post_init__(self) -> None:
        if not 0 <= self.deadline < math.inf:
            raise UserError("--deadline takes seconds, from 0 up.")


class Outcome:
    """What one model's alarms come to on one video."""

    def __init__(self, clip: Clip, rule: AlarmRule) -> None:
        self.clip = clip
        self.delay: float | None = None  # From the onset to the first alarm raised at or after it.
        self.false_alarms = self.fireless_frames = self.false_ringing_frames = 0
        self.fireless_seconds = 0.0
        self._alarms = Alarms(rule)

    def see(self, seconds: float, labels: Sequence[str], scores: np.ndarray) -> None:
        was_ringing = bool(self._alarms.ringing)
        raised = any(change.event == "alarm" for change in self._alarms.see(labels, scores))
        if self.clip.onset is None or seconds < self.clip.onset:
            self.false_alarms += raised and not was_ringing  # Smoke that joins fire is the same call-out.
            self.fireless_frames += 1
            self.false_ringing_frames += bool(self._alarms.ringing)
        elif raised and self.delay is None:
            self.delay = round(seconds - self.clip.onset, 6)


def alarm_columns(
    workspace: Workspace, runs: Mapping[ModelSpec, Run], trial: VideoTrial, device: str, runtime: str
) -> tuple[dict[ModelSpec, dict[str, Any]], list[str]]:
    """Each run's columns, at the size that it was trained at, and notes on them."""
    from fireds.models.detectors.loading import load_detector

    if not runs:
        raise UserError("--videos needs a trained model. Add --train, or name one from: fireds show runs")
    chosen = choose_models(workspace, runs=[run.id for run in runs.values()], confidence=trial.confidence)
    models = [(load_detector(model.weights, device, None, runtime), model.confidence) for model in chosen]
    played = [play(clip, models, trial.rule) for clip in track(trial.clips, "Playing videos")]

    columns = {}
    notes = [
        f"Videos: {len(trial.clips):,}. Alarms are {trial.rule}. An alarm before the onset is a false one. Times to "
        f"alarm are of the fires caught; the share within {trial.deadline:g} s is of all fires."
    ]
    for spec, model, outcomes in zip(runs, chosen, zip(*played, strict=True), strict=True):
        columns[spec] = summarise(outcomes, trial.deadline) | {
            "deadline_s": trial.deadline,
            "alarm_confidence": model.confidence,
            "alarm_rule": str(trial.rule),
            "videos": len(trial.clips),
        }
        if missed := [each.clip.path for each in outcomes if each.clip.onset is not None and each.delay is None]:
            notes.append(f"{spec.name} missed the fire in {_listed(missed)}.")
        if fooled := [each.clip.path for each in outcomes if each.false_alarms]:
            notes.append(f"{spec.name} rang for nothing in {_listed(fooled)}.")
    return columns, notes


def play(clip: Clip, models: Sequence[tuple["Detector", float]], rule: AlarmRule) -> list[Outcome]:
    """Decodes the video once, for every detector at its confidence."""
    outcomes, times = [Outcome(clip, rule) for _ in models], []
    for item in recorded(clip.path, rule.fps):
        if isinstance(item, Fault):
            raise UserError(f"{clip.path} cannot be scored: {item.reason}. Mend it, or take it off the list.")
        times.append(item.seconds)
        for outcome, (detector, confidence) in zip(outcomes, models, strict=True):
            if outcome.delay is None:
                [found] = detector.detect([item.picture], confidence)
                outcome.see(item.seconds, found.labels, found.scores)
        if all(outcome.delay is not None for outcome in outcomes):
            break
    length = times[-1] + (float(np.median(np.diff(times))) if len(times) > 1 else 1 / rule.fps)
    if clip.onset is not None and clip.onset >= length:
        raise UserError(
            f"The onset of {clip.path} is at {clip.onset:g} s, but it ends at {length:.1f} s. Mend the list."
        )
    for outcome in outcomes:
        outcome.fireless_seconds = length if clip.onset is None else clip.onset
    return outcomes


def summarise(outcomes: Sequence[Outcome], deadline: float) -> dict[str, Any]:
    fires = sum(each.clip.onset is not None for each in outcomes)
    delays = [each.delay for each in outcomes if each.delay is not None]
    false_alarms = sum(each.false_alarms for each in outcomes)
    hours = sum(each.fireless_seconds for each in outcomes) / 3600
    return {
        "fires": fires,
        "fires_caught": len(delays),
        "median_time_to_alarm_s": float(np.median(delays)) if delays else math.nan,
        "worst_time_to_alarm_s": max(delays, default=math.nan),
        "share_within_deadline": _ratio(sum(delay <= deadline for delay in delays), fires),
        "false_alarms": false_alarms,
        "false_alarms_per_hour": _ratio(false_alarms, hours),
        "false_ringing_share": _ratio(
            sum(each.false_ringing_frames for each in outcomes), sum(each.fireless_frames for each in outcomes)
        ),
        "fireless_hours": hours,
    }


def _ratio(part: float, whole: float) -> float:
    return part / whole if whole else math.nan


def _listed(paths: Sequence[Path]) -> str:
    more = len(paths) - _NAMES_IN_A_NOTE
    return ", ".join(path.name for path in paths[:_NAMES_IN_A_NOTE]) + (f" and {more:,} more" if more > 0 else "")
