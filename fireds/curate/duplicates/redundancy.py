"""The redundant relation: an image is dropped only for a kept image that it was itself compared with."""

from dataclasses import dataclass, replace

import numpy as np

from fireds.curate.duplicates import candidates, scenes
from fireds.curate.duplicates.comparison import Comparer
from fireds.curate.duplicates.gallery import Gallery
from fireds.curate.duplicates.settings import DedupeSettings, Verdict
from fireds.curate.likeness.comparing import WHOLE_COVERAGE
from fireds.curate.likeness.overlay import Entry

_BOXED_COVERAGE = 0.7
_FOLLOW_UPS = 3
_DROPS = (Verdict.REDUNDANT, Verdict.CONFLICT)


@dataclass(slots=True)
class Pair:
    """Two entries. The transform maps the copy to the better one."""

    copy: int
    better: int
    transform: np.ndarray
    score: float
    ssim: float
    same_picture: bool
    verdict: Verdict


class Judge:
    def __init__(self, gallery: Gallery, entries: list[Entry], numbers: np.ndarray, settings: DedupeSettings) -> None:
        """`numbers` gives each entry's picture."""
        self._gallery, self._entries, self._numbers, self._settings = gallery, entries, numbers, settings
        self._entry_of = np.unique(numbers, return_index=True)[1]
        self._comparer = Comparer(gallery, entries)

    def decide(self, links: np.ndarray, keepable: int) -> tuple[dict[int, Pair], list[Pair]]:
        """The pair that drops each redundant entry, and all pairs. Entries from `keepable` on are excluded ones.

        When an image resembles one that was dropped, it must be compared with that one's keeper. Such comparisons are
        gathered and made in batches; one still open after the last batch keeps its image.
        """
        direct = self.judge(links)
        known = {(pair.copy, pair.better): pair for pair in direct}
        promising = sorted(
            (pair for pair in direct if pair.verdict in _DROPS and pair.copy < keepable),
            key=lambda pair: (pair.copy, -pair.ssim, pair.better),
        )
        for _ in range(_FOLLOW_UPS):
            _, assumed = self._walk(promising, known, hopeful=True)
            if not assumed:
                break
            known |= {(pair.copy, pair.better): pair for pair in self.judge(self._aligned(assumed))}
        self._comparer.save()

        dropped, _ = self._walk(promising, known, hopeful=False)
        for pair in known.values():
            if pair.verdict in _DROPS and dropped.get(pair.copy) is not pair:
                has_keeper = pair.copy in dropped or pair.copy >= keepable
                pair.verdict = Verdict.ALREADY_DROPPED if has_keeper else Verdict.NOT_KEPT
        return dropped, list(known.values())

    def judge(self, links: np.ndarray) -> list[Pair]:
        copies, betters = self._entry_of[links["first"]], self._entry_of[links["second"]]
        measured = self._comparer.compare(copies, betters, links["transform"])
        columns = copies.tolist(), betters.tolist(), links["transform"], links["score"].tolist()
        return [self._pair(*link, *row) for *link, row in zip(*columns, measured.tolist(), strict=True)]

    def _pair(
        self,
        copy: int,
        better: int,
        transform: np.ndarray,
        score: float,
        ssim: float,
        box_ssim: float,
        coverage: float,
        in_place: bool,
        labels_agree: bool,
        unchanged: bool,
    ) -> Pair:
        own, other = self._entries[copy], self._entries[better]
        # Two frames of one camera can look the same and yet rightly differ in their labels.
        one_camera = in_place and own.source == other.source
        same_picture = unchanged and (labels_agree or not one_camera)
        if ssim < self._settings.ssim:
            verdict = Verdict.LOW_SSIM
        elif self._settings.rule == "paper":
            verdict = Verdict.REDUNDANT
        elif not labels_agree:
            verdict = Verdict.CONFLICT if same_picture and coverage >= WHOLE_COVERAGE else Verdict.LABELS_DIFFER
        elif not (unchanged or box_ssim >= self._settings.ssim):
            verdict = Verdict.LOCAL_CHANGE
        elif coverage < (_BOXED_COVERAGE if own.boxes else WHOLE_COVERAGE):
            verdict = Verdict.SHOWS_MORE
        else:
            verdict = Verdict.REDUNDANT
        return Pair(copy, better, transform, score, ssim, same_picture, verdict)

    @staticmethod
    def _walk(
        promising: list[Pair], known: dict[tuple[int, int], Pair], hopeful: bool
    ) -> tuple[dict[int, Pair], list[Pair]]:
        """Goes from the best image to the worst. If `hopeful`, an open comparison is assumed to drop its image."""
        dropped: dict[int, Pair] = {}
        assumed = []
        for pair in promising:
            if pair.copy in dropped:
                continue
            if onward := dropped.get(pair.better):
                if follow_up := known.get((pair.copy, onward.better)):
                    pair = follow_up
                elif hopeful:
                    pair = replace(pair, better=onward.better, transform=onward.transform @ pair.transform)
                    assumed.append(pair)
                else:
                    continue
            if pair.verdict in _DROPS:
                dropped[pair.copy] = pair
        return dropped, assumed

    def _aligned(self, pairs: list[Pair]) -> np.ndarray:
        first, second = self._numbers[[(pair.copy, pair.better) for pair in pairs]].T
        links = scenes.make_links(first, second, np.array([pair.transform for pair in pairs]), np.zeros(len(pairs)))
        links["transform"], links["score"] = candidates.align_pictures(self._gallery, links)
        return links
