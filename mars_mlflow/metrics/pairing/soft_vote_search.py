"""Pair search for multiclass: maximize the correct predictions of a weighted soft vote."""

from collections.abc import Callable, Sequence

import numpy as np

from mars_mlflow.data.id_lookup import Indices
from mars_mlflow.data.predictions import Mask
from mars_mlflow.metrics.bitsets import Bits, Counts, pack_bits
from mars_mlflow.metrics.counting import RowCounter
from mars_mlflow.metrics.ordering import (
    Ranks,
    argsort_rows,
    compute_ordinal_ranks,
    to_sortable_bits,
)
from mars_mlflow.metrics.pairing.candidates import Candidates, iterate_blocks
from mars_mlflow.metrics.pairing.pair_search import PairSearch, PairSearchResult
from mars_mlflow.metrics.ranks import argsort_classifiers, compute_canonical_permutation, hash_rows
from mars_mlflow.metrics.score_cache import ScoreCache
from mars_mlflow.runtime.ensemble.pair_rules import SOFT_VOTE_RULES, to_probabilities
from mars_mlflow.threads import map_in_threads

_CELL_BATCH_SIZE = 1 << 20


class SoftVotePairSearch(PairSearch):
    """Each candidate predicts the most probable class, and selects its correct rows."""

    symmetric = tuple(rule.is_symmetric for rule in SOFT_VOTE_RULES)
    is_top_k = False

    def __init__(self, score_cache: ScoreCache, names: Sequence[str]) -> None:
        predictions = score_cache.predictions
        names, self.classes = sorted(names), tuple(score_cache.class_sizes)
        self.budget, self.cells_per_row = predictions.test_set.total_weight, len(self.classes)
        self.is_positive = np.ones(len(predictions.ids), bool)
        tables = [score_cache.get_score_table(name, self.classes) for name in names]
        is_present = np.array([label in score_cache.class_sizes for label in predictions.classes])
        y_true = (is_present.cumsum() - 1)[predictions.y_true]
        hashes = [hash_rows(map(to_sortable_bits, x), y_true).astype(np.uint32) for x in tables]
        indices = argsort_classifiers(y_true, hashes, predictions.ids)
        self.names, self._tables = tuple(names[x] for x in indices), [tables[x] for x in indices]
        self.are_logits = [bool(table.reduce(np.minimum).min() < 0) for table in self._tables]
        self.rows = compute_canonical_permutation(
            y_true, (hashes[x] for x in indices), predictions.ids
        )
        self.y_true = y_true[self.rows]
        self.counter = RowCounter.from_rows(predictions).take(self.rows)
        all_members = np.arange(len(self.names))
        self._is_correct = self._map_chunks(
            lambda probabilities, y_true: probabilities.argmax(axis=-1) == y_true, all_members
        )

    def _compute_probabilities(self, member: int, rows: Indices) -> np.ndarray:
        """Return shape (rows, classes)."""
        scores = self._tables[member].take(self.rows[rows])
        return to_probabilities(scores, self.are_logits[member])

    def count_single_found(self) -> Counts:
        return self.counter.count(self._is_correct)

    def select_single(self, member: int) -> Mask:
        return self._is_correct[member]

    def select_pairs(self, candidates: Candidates, sample: Indices | None = None) -> Bits:
        members, inverse = np.unique(candidates[:, :2].ravel(), return_inverse=True)
        candidates = np.column_stack([inverse.reshape(-1, 2), candidates[:, 2]])

        def is_correct(probabilities: np.ndarray, y_true: np.ndarray) -> Mask:
            return np.concatenate(
                [
                    SOFT_VOTE_RULES[rule]
                    .combine_scores(probabilities[first], probabilities[second])
                    .argmax(axis=-1)
                    == y_true
                    for first, second, rule in iterate_blocks(candidates, probabilities[0].size)
                ]
            )

        return pack_bits(self._map_chunks(is_correct, members, sample))

    def get_informative_rows(self) -> Indices:
        # If all classifiers are correct, so is every vote.
        return np.flatnonzero(~self._is_correct.all(axis=0))

    def rank_rows(self, result: PairSearchResult) -> list[tuple[Ranks, Mask]]:
        """Rank the predictions by descending confidence."""

        def predict_with_confidence(probabilities: np.ndarray, y_true: np.ndarray) -> np.ndarray:
            probabilities = np.stack(
                [
                    probabilities[0],
                    SOFT_VOTE_RULES[result.rule].combine_scores(probabilities[1], probabilities[2]),
                ]
            )
            return np.stack(
                [probabilities.max(axis=-1), probabilities.argmax(axis=-1) == y_true], axis=1
            )

        members = np.array([result.single, result.first, result.second])
        return [
            (compute_ordinal_ranks(-confidence), is_correct > 0)
            for confidence, is_correct in self._map_chunks(predict_with_confidence, members)
        ]

    def describe_rule(self, result: PairSearchResult, first: str, second: str) -> str:
        weights = SOFT_VOTE_RULES[result.rule].describe(first, second)
        return f"weighted mean of probabilities, {weights}"

    def _map_chunks(
        self,
        function: Callable[[np.ndarray, np.ndarray], np.ndarray],
        members: Indices,
        sample: Indices | None = None,
    ) -> np.ndarray:
        """Apply `function` to chunks of rows, and concatenate the results along the last axis.

        Its arguments are the probabilities, shape (members, rows, classes), and the true codes.
        """
        rows = np.arange(len(self.rows)) if sample is None else sample
        chunk_size = max(1, _CELL_BATCH_SIZE // (len(members) * len(self.classes)))

        def process_chunk(chunk: Indices) -> np.ndarray:
            probabilities = np.stack([self._compute_probabilities(x, chunk) for x in members])
            return function(probabilities, self.y_true[chunk])

        storage_order = self.rows[rows].argsort()  # For memory locality.
        chunks = np.split(rows[storage_order], range(chunk_size, len(rows), chunk_size))
        cell_count = len(chunks[0]) * len(self.classes)
        joined = np.concatenate(
            map_in_threads(process_chunk, chunks, row_count=cell_count), axis=-1
        )
        return joined.take(argsort_rows(storage_order), axis=-1)
