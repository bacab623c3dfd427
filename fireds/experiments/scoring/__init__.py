"""The one evaluator. It needs no torch, and no workspace."""

from fireds.experiments.scoring.scores import DEFAULT_CONFIDENCE, METRICS, Scores, best_confidence, score
from fireds.experiments.scoring.truth import GroundTruth

__all__ = ["DEFAULT_CONFIDENCE", "METRICS", "GroundTruth", "Scores", "best_confidence", "score"]
