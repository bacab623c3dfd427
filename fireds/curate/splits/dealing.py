"""Deals whole groups into parts, so that every stratum has the same shares."""

import numpy as np
import pandas as pd

from fireds.curate.splits.repair import TOLERANCE, Problem, allowance, repair
from fireds.workspace.fingerprints import fingerprint

# Where strata pull apart, a source keeps its shares: it outweighs the other two together.
_SOURCE_WEIGHT, _CONTENT_WEIGHT, _OVERALL_WEIGHT = 4.0, 1.5, 1.0


def deal(
    images: pd.DataFrame,
    shares: dict[str, float],
    seed: int,
    pinned: pd.Series | None = None,
    suggested: pd.Series | None = None,
) -> pd.Series:
    """The part of each group.

    `images` has `group`, `cluster`, `md5`, the strata `source` and `content`, `edited`, and `spare` for a version of
    a picture that only train has a use for. A first part named train takes the groups that suit no other part.
    `pinned` groups stay in their part; `suggested` ones start there. A cluster stays whole unless the shares forbid.
    """
    # A group goes by its lowest MD5, so that neither row order nor group ids have a say.
    images = images.sort_values("md5")
    images["scene_size"] = images.groupby("group")["md5"].transform("size")
    clusters = images.drop_duplicates("group").set_index("group")["cluster"]

    def by_cluster(parts: pd.Series | None) -> pd.Series | None:
        if parts is None:
            return None
        towards_train = parts.dropna().sort_values(key=lambda names: names.map(list(shares).index))
        return towards_train.groupby(clusters).first()

    if not clusters.is_unique:
        whole_clusters = images.assign(group=images["group"].map(clusters))
        cluster_parts = _deal(whole_clusters, shares, seed, by_cluster(pinned), by_cluster(suggested), attempts=1)
        suggested = clusters.map(cluster_parts)
    # A search costs more with more parts.
    return _deal(images, shares, seed, pinned, suggested, attempts=max(1, 72 // len(shares) ** 2))


def _deal(
    images: pd.DataFrame,
    shares: dict[str, float],
    seed: int,
    pinned: pd.Series | None,
    suggested: pd.Series | None,
    attempts: int,
) -> pd.Series:
    names = pd.Index(list(shares))
    group_index, groups = pd.factorize(images["group"])
    chance = _chances(images["md5"][~images["group"].duplicated()], seed)
    sources, contents = (pd.factorize(images[name], sort=True)[0] for name in ("source", "content"))
    cell_index, cells = pd.factorize(sources * 4 + contents, sort=True)

    def count(chosen: np.ndarray) -> np.ndarray:
        flat = np.bincount((group_index * len(cells) + cell_index)[chosen], minlength=len(groups) * len(cells))
        return flat.reshape(len(groups), len(cells)).astype(np.float32)

    def part_numbers(parts: pd.Series | None) -> np.ndarray:
        return np.full(len(groups), -1) if parts is None else names.get_indexer(pd.Index(parts.reindex(groups)))

    has_train = names[0] == "train"
    spare = images["spare"].to_numpy(bool)
    held_out = count(~spare)
    trained = held_out + count(spare) if has_train else held_out
    source_of_cell = np.eye(sources.max() + 1, dtype=np.float32)[cells // 4]
    strata = np.hstack([source_of_cell, np.eye(4, dtype=np.float32)[cells % 4], np.ones((len(cells), 1), np.float32)])
    weights = np.array([_SOURCE_WEIGHT] * source_of_cell.shape[1] + [_CONTENT_WEIGHT] * 4 + [_OVERALL_WEIGHT])
    targets = np.array(list(shares.values()), np.float32)
    fixed = part_numbers(pinned)
    free = fixed < 0
    parts = np.where(free, part_numbers(suggested), fixed)

    by_source = held_out @ source_of_cell
    source_sizes = trained.sum(0) @ source_of_cell
    if has_train and len(names) > 1:
        unwanted = count(spare | images["edited"].to_numpy(bool)).sum(1) / trained.sum(1)
        ordinary_size = np.clip(0.05 * targets[1:].min() * source_sizes, 2, 50)
        bigness = (images["scene_size"] / ordinary_size[sources]).groupby(group_index).max().to_numpy()
        reluctance = 1000 * unwanted + bigness**4
        order = np.argsort(-np.log(chance) * (1 + reluctance), kind="stable")
        too_big = (by_source > targets[1:].max() * source_sizes + allowance(source_sizes, len(names))).any(1)
    else:
        reluctance = np.zeros(len(groups))
        order = np.argsort(-held_out.sum(1) * (1 + chance), kind="stable")
        too_big = np.zeros(len(groups), bool)

    parts[too_big & free] = 0
    _fill(parts, order, trained, held_out, targets, has_train, chance)
    if has_train:
        _represent_sources(parts, order[free[order]], by_source, np.outer(2 * targets, source_sizes))

    movable = free & ~too_big
    trained, held_out = trained @ strata, held_out @ strata
    stuck = np.maximum(trained[~movable & (parts == 0)].sum(0), trained.max(0))
    hopeless = stuck > (targets[0] + TOLERANCE) * trained.sum(0) + 1
    problem = Problem(
        trained[order], held_out[order], targets, weights, hopeless, np.log1p(reluctance[order]), movable[order]
    )
    parts[order] = repair(problem, parts[order], seed, attempts)
    _fill_empty_parts(parts, order[free[order]], len(names))
    return pd.Series(names[parts], groups)


def _chances(md5s: pd.Series, seed: int) -> np.ndarray:
    """A number between 0 and 1 for each MD5, which the other groups do not change."""
    hashes = pd.util.hash_array(md5s.to_numpy(object), hash_key=fingerprint(seed).zfill(16), categorize=False)
    return ((hashes >> np.uint64(12)) + 0.5) / 2**52


def _fill(
    parts: np.ndarray,
    order: np.ndarray,
    trained: np.ndarray,
    held_out: np.ndarray,
    targets: np.ndarray,
    has_train: bool,
    chance: np.ndarray,
) -> None:
    """Gives each group with no part, in order, to the part that most lacks its images; to train if it fits nowhere."""
    shares = targets.tolist()
    counts = [held_out[parts == part].sum(0).tolist() for part in range(len(shares))]
    sizes = [sum(row) for row in counts]
    totals = (trained.sum(0) - (trained - held_out)[parts > 0].sum(0)).tolist()
    contents: list[list[tuple[int, float, float]]] = [[] for _ in parts]
    at = trained.nonzero()
    columns = (*at, held_out[at], trained[at] - held_out[at])
    for group, *entry in zip(*(column.tolist() for column in columns), strict=True):
        contents[group].append(tuple(entry))
    open_parts = range(int(has_train), len(shares))
    turns = (chance * 2**32).astype(int).tolist()

    for group in order[parts[order] < 0].tolist():
        cells = contents[group]
        options = [
            (
                sum(size * (counts[part][cell] + size / 2) for cell, size, _ in cells) / shares[part],
                sizes[part] / shares[part],
                (part + turns[group]) % len(open_parts),
                part,
            )
            for part in open_parts
            if not has_train
            or all(
                counts[part][cell] + size <= shares[part] * (totals[cell] - lost) + 0.5 for cell, size, lost in cells
            )
        ]
        parts[group] = part = min(options)[-1] if options else 0
        for cell, size, lost in cells if options else ():
            counts[part][cell] += size
            sizes[part] += size
            totals[cell] -= lost


def _represent_sources(parts: np.ndarray, order: np.ndarray, by_source: np.ndarray, limits: np.ndarray) -> None:
    """Where a part has nothing of a source, gives it a group that is nearer to its share than nothing is."""
    for part in range(len(limits) - 1, 0, -1):
        for source in np.flatnonzero(by_source[parts == part].sum(0) == 0):
            suits = (parts == 0) & (by_source[:, source] > 0) & (by_source < limits[part]).all(1)
            parts[order[suits[order]][:1]] = part


def _fill_empty_parts(parts: np.ndarray, order: np.ndarray, part_count: int) -> None:
    """Train first, then test, then val, each from a part that has a group to spare."""
    for part in [0, *range(part_count - 1, 0, -1)]:
        group_counts = np.bincount(parts, minlength=part_count)
        if group_counts[part] == 0:
            spare = order[group_counts[parts[order]] > 1]
            parts[spare[:1]] = part
