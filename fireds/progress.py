"""Notices and progress bars. Both go to standard error, so that standard output holds only results."""

import logging
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from fireds.resources import core_count

Item = TypeVar("Item")
Result = TypeVar("Result")

log = logging.getLogger("fireds")


def track(items: Iterable[Item], description: str, total: int | None = None) -> Iterable[Item]:
    """`items`, with a progress bar when a person is watching."""
    if not sys.stderr.isatty():
        return items
    from rich import console, markup, progress

    return progress.track(
        items, markup.escape(description), total=total, console=console.Console(stderr=True), transient=True
    )


def map_on_all_cores(work: Callable[[Item], Result], items: Sequence[Item], description: str) -> Iterator[Result]:
    """`work` of each item, in order. It runs on threads, so it should spend its time in code that frees the GIL."""
    cores = core_count()
    batch_size = max(1, min(32, len(items) // (4 * cores)))

    def work_on_batch(start: int) -> list[Result]:
        return [work(item) for item in items[start : start + batch_size]]

    pool = ThreadPoolExecutor(cores)
    try:
        batches = pool.map(work_on_batch, range(0, len(items), batch_size))
        yield from track((result for batch in batches for result in batch), description, len(items))
    finally:
        pool.shutdown(cancel_futures=True)
