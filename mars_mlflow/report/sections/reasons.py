"""Rules, segments and suspected label errors, without row-level metadata values."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from mars_mlflow.comparison.reasons.examples import find_suspect_rows
from mars_mlflow.comparison.reasons.rules import SubgroupRule
from mars_mlflow.comparison.reasons.segments import Segment
from mars_mlflow.comparison.result import Comparison
from mars_mlflow.report.formatting import describe_truncation

_MAX_SEGMENTS = 150


@dataclass(frozen=True)
class ReasonsSection:
    rules: tuple[SubgroupRule, ...]
    segments: list[Segment]
    part: str
    scores: pd.DataFrame
    """`Comparison.by`."""
    suspects: np.ndarray
    """Indices of the rows with suspected label errors."""

    @property
    def sets(self) -> list[np.ndarray]:
        """The row indices of the suspects, then of each rule, then of each segment."""
        covered = [rule.positions for rule in self.rules]
        return [self.suspects, *covered, *(segment.rows for segment in self.segments)]

    def get_segment_scores(self, names: list[str]) -> dict[str, dict[str, dict[str, float]]]:
        """Return the rows of `scores`, keyed by segment and then by classifier."""
        is_displayed = self.scores["segment"].isin([segment.name for segment in self.segments])
        scores_by_segment: dict[str, dict] = {segment.name: {} for segment in self.segments}
        for row in self.scores[is_displayed & self.scores["classifier"].isin(names)].to_dict(
            "records"
        ):
            scores_by_segment[row["segment"]][row["classifier"]] = row
        return scores_by_segment


def build_reasons_section(comparison: Comparison) -> ReasonsSection:
    parts = comparison.find_segments(comparison.segment_by)
    return ReasonsSection(
        comparison.reasons,
        parts[:_MAX_SEGMENTS],
        describe_truncation(_MAX_SEGMENTS, len(parts), "segments"),
        comparison.by(),
        # Without scores there is no confidence to separate label errors from hard rows.
        find_suspect_rows(comparison.sample)[0] if comparison.scored else np.empty(0, np.intp),
    )
