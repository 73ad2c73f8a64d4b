"""The metrics of a cohort, each computed once and on first use."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from mars_mlflow.comparison import frames
from mars_mlflow.comparison.classifier_sets import Group, build_greedy_path, compute_group_metrics
from mars_mlflow.comparison.diagnostics import build_calibration_frame, build_confusion_frame
from mars_mlflow.comparison.equal_alerts import compute_top_k_metrics
from mars_mlflow.comparison.reasons.segments import Columns, Segment, build_segments
from mars_mlflow.comparison.sample_estimates import build_intervals_frame
from mars_mlflow.comparison.selection_bias import describe_selection
from mars_mlflow.comparison.verdict import Verdict, compute_verdict
from mars_mlflow.data.expansion import Expansion, expand_counts
from mars_mlflow.data.labels import find_label, quote_names
from mars_mlflow.data.predictions import Predictions
from mars_mlflow.data.sampling.design import SampleDesign
from mars_mlflow.data.sampling.label_coverage import SAMPLE_ADVICE
from mars_mlflow.data.task import Multiclass, Task
from mars_mlflow.errors import MarsError
from mars_mlflow.metrics.binomial import safe_divide
from mars_mlflow.metrics.bitsets import unpack_bits
from mars_mlflow.metrics.delong import compute_delong_tests
from mars_mlflow.metrics.found_sets import FoundSets, Intersections
from mars_mlflow.metrics.pairing.soft_vote_search import SoftVotePairSearch
from mars_mlflow.metrics.pairing.top_k_search import TopKPairSearch
from mars_mlflow.metrics.ranks import Rankings, build_rankings
from mars_mlflow.metrics.score_cache import Average, ScoreCache


@dataclass(frozen=True, eq=False, repr=False)
class ComparisonMetrics:
    """The metrics that follow from the predictions by counting and ranking."""

    predictions: Predictions
    task: Task
    budget: float | None
    """The requested number of predicted positives, if any."""
    score_cache: ScoreCache

    def __post_init__(self) -> None:
        design = self.design
        if design and not design.covers_unflagged_rows and self.positive != design.positive:
            self.require_estimable(f"The comparison of {self.task}")

    @property
    def design(self) -> SampleDesign | None:
        """Set if the rows are a labeled sample. Every figure then estimates the whole table."""
        return self.predictions.test_set.design

    @property
    def undefined_reason(self) -> str | None:
        """Why a sample cannot estimate recall, accuracy, AUC and `positives`, which are NaN."""
        return self.predictions.undefined_reason

    @cached_property
    def selection_reason(self) -> str | None:
        """How the predictions evidently selected the rows. If set, there are no decisions."""
        return describe_selection(self.sample.predictions, self.task, self.names)

    def require_estimable(self, feature: str) -> None:
        """Raise `MarsError` unless the rows represent a whole table, as `feature` needs."""
        if self.design and (reason := self.undefined_reason):
            raise MarsError(f"{feature} depends on all rows, and {reason}. {self.design.advice}")
        if reason := self.selection_reason:
            raise MarsError(f"{feature} depends on all rows, and {reason}. {SAMPLE_ADVICE}")

    @property
    def positive(self) -> str | None:
        """None for multiclass, where the top-level metrics are micro averages."""
        return self.task.positive

    @property
    def names(self) -> tuple[str, ...]:
        return self.predictions.names

    @property
    def classes(self) -> tuple[str, ...]:
        """The classes that are true for some row, sorted."""
        return tuple(self.score_cache.class_sizes)

    @property
    def instances(self) -> int:
        return len(self.predictions.ids)

    @property
    def total_weight(self) -> float:
        """The sum of the rows' weights and counts; `instances` if there are none."""
        return self.predictions.test_set.population_weight

    @property
    def positives(self) -> float:
        """Rows of the positive class; for multiclass, all rows; for multilabel, their labels."""
        return self.found_sets.positives

    @property
    def found(self) -> float:
        """True positives of at least one classifier: the denominator of both scores."""
        return self.found_sets.total_found

    @property
    def missed_by_all(self) -> float:
        return self.positives - self.found

    @property
    def alerts(self) -> float:
        """The k of the top-k metrics and the verdict: `budget`, or else the number of positives."""
        return self.budget or self.positives

    @cached_property
    def missed_ids(self) -> pd.Index:
        """Ids of the positives that are false negatives of every classifier."""
        found = unpack_bits(self.found_sets.found_by_any, len(self.predictions.y_true))
        return self.predictions.select_ids(self.found_sets.is_positive & ~found)

    @cached_property
    def summary(self) -> pd.DataFrame:
        """A row per classifier: both scores with counts and 95% intervals, and standard metrics.

        `coverage` is the fraction of rows without an abstention. Multiclass adds `*_macro` columns;
        a family with several members adds `shinethrough_vs_families`; a positive class and two
        classifiers with scores add `*_equal_alerts`.
        """
        return frames.add_intervals(self.point_estimates, self.found_sets)

    @cached_property
    def intervals(self) -> pd.DataFrame:
        """For a sample, the 95% bounds `*_low` and `*_high` of the metrics in `summary`."""

        def summarize(predictions: Predictions) -> pd.DataFrame:
            cache = ScoreCache(predictions)
            return ComparisonMetrics(predictions, self.task, self.budget, cache).point_estimates

        return build_intervals_frame(self.found_sets, self.summary, summarize)

    @cached_property
    def point_estimates(self) -> pd.DataFrame:
        """`summary` without the intervals, whose library is slow to import."""
        rankings = self.rankings  # First, since its sorts also cache the curves.
        summary = frames.build_summary_frame(self.found_sets, self.score_cache)
        if rankings and (rankings := self.expanded.rankings):
            return summary.join(
                compute_top_k_metrics(self.expanded.predictions, rankings, self.alerts)
            )
        return summary

    @cached_property
    def pairs(self) -> pd.DataFrame:
        """A row per pair (`first`, `second`): both scores, and the metrics of the union."""
        return frames.build_pairs_frame(self.found_sets)

    @cached_property
    def per_class(self) -> pd.DataFrame:
        """A row per `class` and `classifier`, one-vs-rest."""
        pooled = self.found_sets if self.task.pools_classes else self.build_found_sets(Multiclass())
        return frames.build_per_class_frame(pooled, self.score_cache)

    @cached_property
    def shinethrough_counts(self) -> pd.DataFrame:
        """Each pair's exclusive true positives, with single classifiers on the diagonal."""
        return self._to_square_frame(self.found_sets.pair_shinethrough)

    @cached_property
    def occlusion_counts(self) -> pd.DataFrame:
        """True positives that each pair lacks, with single classifiers on the diagonal."""
        return self._to_square_frame(self.found - self.found_sets.pair_true_positives)

    @cached_property
    def shinethrough(self) -> pd.DataFrame:
        """`shinethrough_counts` over `found`. Higher is better."""
        return self._to_square_frame(safe_divide(self.found_sets.pair_shinethrough, self.found))

    @cached_property
    def occlusion(self) -> pd.DataFrame:
        """`occlusion_counts` over `found`. Lower is better."""
        return self._to_square_frame(
            safe_divide(self.found - self.found_sets.pair_true_positives, self.found)
        )

    @cached_property
    def identical(self) -> tuple[tuple[str, ...], ...]:
        """Groups of classifiers that predict the same label for every row."""
        if self.design and (any(self.design.is_mixed) or self.design.unlabeled_weight):
            return ()  # They may differ in rows that the sample lacks.
        groups, weights = defaultdict(list), self.predictions.entry_weights
        entries = slice(None) if weights is None else weights > 0
        for member, y_pred in enumerate(self.predictions.y_pred):
            groups[y_pred[entries].tobytes(), self.predictions.abstention_weights[member]].append(
                self.names[member]
            )
        return tuple(tuple(group) for group in groups.values() if len(group) > 1)

    @cached_property
    def greedy_path(self) -> pd.DataFrame:
        """Greedy forward selection: `classifier`, `more_found`, `more_false_positives`, totals."""
        return build_greedy_path(self.found_sets)

    @cached_property
    def rows(self) -> pd.DataFrame:
        """A row per positive: `instance_id`, `true_label`, `finders`, `only_finder`, `pattern`.

        `finders` is a count. `pattern` has a character per classifier in cohort order: `x` if
        it finds the row and `.` if not. With weights or counts, there is also `weight`.
        """
        return self._intersections.build_rows_frame()

    @cached_property
    def delong(self) -> pd.DataFrame:
        """AUC of `first` minus `second` (`difference`) and its unadjusted two-sided `p_value`.

        Empty for multiclass. Classifiers without usable scores are absent.
        """
        return compute_delong_tests(
            None if self.selection_reason else self.rankings, self.predictions
        )

    @cached_property
    def verdict(self) -> Verdict | None:
        """The test of the best pair against the best classifier; None unless two have scores.

        Multilabel data has one verdict per label: see `for_class`.
        """
        if not self.task.is_exclusive or self.selection_reason:
            return None
        if self.expanded is not self:
            return self.expanded.verdict
        if self.rankings:
            search = TopKPairSearch(self.rankings, self.alerts, self.predictions)
            return compute_verdict(search, self._get_auc)
        if len(self.scored) < 2:
            return None
        return compute_verdict(SoftVotePairSearch(self.score_cache, self.scored), self._get_auc)

    def _get_auc(self, name: str) -> float:
        """Round the AUC, so that the scale and the order of the weights cannot break a tie."""
        curve = self.score_cache.get_curve(name, self.positive)
        return round(curve.roc_auc, 9) if curve else 0.0

    @cached_property
    def scored(self) -> tuple[str, ...]:
        """The classifiers with usable scores for the positive class, or for every class."""
        return tuple(
            name
            for name in self.names
            if not self.score_cache.get_unusable_reason(name, self.positive)
        )

    def group(self, *names: str) -> Group:
        """Score the union of the classifiers `names` against the rest of the cohort.

        Returns:
            Both scores, precision and recall, and the row ids behind each count.

        >>> import mars_mlflow as mars
        >>> result = mars.compare([1, 1, 0], {"a": [1, 1, 0], "b": [0, 1, 1]})
        >>> result.group("a").shinethrough_ids.tolist()
        [0]
        """
        if not names:
            raise MarsError(f"names must not be empty; choose from {quote_names(self.names)}.")
        return self._score_group(list(dict.fromkeys(map(self._get_index, names))))

    def _score_group(self, members: Sequence[int]) -> Group:
        return compute_group_metrics(self.found_sets, members)

    def intersections(self, top: int = 20) -> pd.DataFrame:
        """Return the `top` largest exact sets of finders: `members` (a tuple) and `count`."""
        return self._intersections.build_counts_frame(top)

    def roc_curve(
        self, name: str, label: object = None, *, average: Average | None = None
    ) -> pd.DataFrame:
        """Return up to about 400 points: `false_positive_rate` and `true_positive_rate`.

        Args:
            name: The classifier.
            label: The class, one-vs-rest. Defaults to the positive class.
            average: "micro" or "macro", instead of `label`. Multiclass defaults to "micro".

        Raises:
            MarsError: If the classifier has no usable scores.

        >>> import mars_mlflow as mars
        >>> result = mars.compare([1, 0], {"a": [0.9, 0.1], "b": [0.2, 0.8]})
        >>> result.roc_curve("a").to_numpy().tolist()
        [[0.0, 0.0], [0.0, 1.0], [1.0, 1.0]]
        """
        return self._build_curve_frame(
            name, label, average, "false_positive_rate", "true_positive_rate"
        )

    def precision_recall_curve(
        self, name: str, label: object = None, *, average: Average | None = None
    ) -> pd.DataFrame:
        """Return `recall` and the `precision` up to that recall. See `roc_curve`."""
        return self._build_curve_frame(name, label, average, "recall", "precision")

    def confusion_matrix(self, name: str) -> pd.DataFrame:
        """Count the rows of each true label (index) and predicted label (columns).

        A positive class is set against the rest. Multilabel predictions pool all (row, label)
        pairs as `absent` or `present`. Abstentions, if any, are in a last column, `(abstained)`.
        """
        return build_confusion_frame(self.predictions, self._get_index(name), self.positive)

    def calibration_curve(self, name: str, *, bin_count: int = 10) -> pd.DataFrame:
        """Return `mean_probability`, `observed_frequency` and `support` of each nonempty bin.

        The probability is that of the positive class; for multiclass, of the predicted class; for
        multilabel, of every label. Abstentions are excluded.

        Raises:
            MarsError: If the classifier's scores are missing or are not probabilities.
        """
        index = self._get_index(name)
        return build_calibration_frame(self.score_cache, index, self.positive, bin_count)

    @property
    def auc_error_bound(self) -> float:
        """The maximum error of any ROC AUC or average precision: 0, except for a large log."""
        return 0.0

    @property
    def sample(self) -> Self:
        """The comparison of the rows in memory: this one, or for a large log a weighted sample."""
        return self

    @property
    def listed_weights(self) -> np.ndarray | None:
        """The weights of the entries of `sample` in the input, without sampling weights."""
        return self.predictions.entry_weights

    @cached_property
    def expansion(self) -> Expansion:
        return expand_counts(self.predictions)

    @property
    def expanded(self) -> Self:
        """The same single-label comparison with each row repeated by its count."""
        return self if self.predictions.test_set.counts is None else self._expanded

    @cached_property
    def _expanded(self) -> Self:
        predictions = self.expansion.predictions
        return replace(self, predictions=predictions, score_cache=ScoreCache(predictions))

    @cached_property
    def found_sets(self) -> FoundSets:
        return self.build_found_sets(self.task)

    def build_found_sets(self, task: Task) -> FoundSets:
        return FoundSets(self.predictions, task)

    def find_segments(self, columns: Columns) -> list[Segment]:
        """Return the segments of `columns`, with row indices into `sample`."""
        return build_segments(self.predictions, columns)

    @cached_property
    def _intersections(self) -> Intersections:
        return Intersections(self.found_sets)

    @cached_property
    def rankings(self) -> Rankings | None:
        if self.positive is None or len(self.scored) < 2:
            return None
        return build_rankings(
            self.score_cache, self.scored, self.positive, self.found_sets.is_positive
        )

    def _to_square_frame(self, values: np.ndarray) -> pd.DataFrame:
        names = self.found_sets.names
        return pd.DataFrame(values, index=names.view(), columns=names.view())

    def _get_index(self, name: str) -> int:
        if name not in self.names:
            raise MarsError(
                f"name: there is no classifier {name!r}. Choose from {quote_names(self.names)}."
            )
        return self.names.index(name)

    def _build_curve_frame(
        self, name: str, label: object, average: Average | None, *axes: str
    ) -> pd.DataFrame:
        self._get_index(name)
        if average not in (None, "micro", "macro") or (average and label is not None):
            raise MarsError(
                f'Pass label, or average="micro" or "macro", not both; got {label=}, {average=}.'
            )
        if label is not None:
            target: str | None = find_label(label, self.predictions.classes)
        else:
            target = None if average else self.positive
        curve = self.score_cache.get_curve(name, target, average or "micro")
        if curve is None:
            raise MarsError(
                f'"{name}" has no such curve: {self.score_cache.get_unusable_reason(name, target)}.'
            )
        return pd.DataFrame({axis: getattr(curve, axis) for axis in axes})
