"""What the app shows of trained models. The tables are made elsewhere, by `experiments.verdicts`."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class RunTables:
    image_ids: "pd.Series"  # The images that it has predictions for.
    predictions: "pd.DataFrame"  # Columns of boxes, `score`, and `verdict`: tp, fp or unscored.
    missed: "pd.DataFrame"  # The labelled boxes that no prediction matches.


@dataclass(frozen=True)
class ResultTables:
    runs: Sequence[RunTables] = ()
    mistakes: "pd.DataFrame | None" = None


@dataclass(frozen=True)
class Results:
    """`load` is called only if the app does not already hold what `key` stands for."""

    titles: Sequence[str] = ()  # One for each run.
    key: str = ""
    load: Callable[[], ResultTables] = ResultTables


def field_name(title: str) -> str:
    return "run_" + re.sub(r"[^a-z0-9]+", "_", title.lower()).strip("_")
