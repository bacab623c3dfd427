"""What a study trains, and which of those runs are compared on which images."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from fireds.experiments.data import RunData
from fireds.experiments.studies.study import Entry, Study
from fireds.models.training.settings import TrainingSettings


@dataclass(frozen=True, eq=False)
class Arm:
    """A model on some training data: a run for each seed."""

    entry: Entry
    data: RunData
    trained_on: str | None = None  # Where that differs between arms.

    @property
    def label(self) -> str:
        return f"{self.entry.label}, {self.trained_on}" if self.trained_on else self.entry.label


@dataclass(frozen=True)
class Job:
    arm: Arm
    seed: int

    @property
    def settings(self) -> TrainingSettings:
        return self.arm.entry.settings.changed(seed=self.seed)

    def describe(self) -> str:
        return f"{self.arm.label}, seed {self.seed}"


@dataclass(frozen=True)
class Block:
    """Rows that share a test set and a baseline."""

    arms: list[Arm]
    baseline: Arm | None
    data: RunData
    heading: Mapping[str, str] = field(default_factory=dict)  # Columns that tell it from other blocks.
    keep_seen: bool = False


@dataclass(frozen=True)
class Plan:
    blocks: list[Block]
    notes: list[str]

    @property
    def arms(self) -> list[Arm]:
        return list(dict.fromkeys(arm for block in self.blocks for arm in block.arms))

    def jobs(self, seeds: int) -> Iterator[Job]:
        """Seed by seed, so that a study that is stopped early has whole tables of fewer seeds."""
        return (Job(arm, arm.entry.settings.seed + offset) for offset in range(seeds) for arm in self.arms)


def comparison(study: Study, data: RunData) -> Plan:
    arms = [Arm(entry, data) for entry in study.entries]
    return Plan([Block(arms, arms[study.entries.index(study.baseline)], data)], [])
