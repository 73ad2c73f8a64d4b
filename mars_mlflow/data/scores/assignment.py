"""Assign each score column to a class."""

from collections.abc import Mapping, Sequence
from typing import Self

import numpy as np

from mars_mlflow.data.class_encoding import EncodedLabels
from mars_mlflow.data.labels import quote_names
from mars_mlflow.data.predictions import ClassifierPredictions, Codes, Scores
from mars_mlflow.data.scores.agreement import (
    find_swapped_class,
    infer_binary_classes,
    infer_multiclass_class,
    measure_overlap,
)
from mars_mlflow.data.scores.conversion import are_logits, convert_confidence
from mars_mlflow.data.scores.score_table import ScoreTable
from mars_mlflow.errors import MarsError
from mars_mlflow.runtime.labels import match_labels, normalize_label
from mars_mlflow.runtime.softmax import apply_softmax
from mars_mlflow.threads import map_in_threads

_NAMING_HINT = (
    "Name each column by the class that it rises with: score_<class> in a table, "
    "{class: scores} in Python."
)
_CONVERTED = "Took the scores of {} as the confidence in each prediction, and converted them."
_NOT_CONVERTED = (
    "Left out the scores of {}: they look like a confidence in each prediction, which does not "
    "give each class its score. For curves, give a score for each class."
)
_AS_GIVEN = (
    "Took the scores of {} as decision values, each class's as given. If they are logits, name "
    "the columns logit_<class> or apply softmax."
)
_LOGIT_DIFFERENCE = "Took the two scores of {} as logits: their difference."
_NO_CLASS = "Left out the scores of {}: no single class matches. " + _NAMING_HINT


def assign_scores(
    classifiers: Sequence[ClassifierPredictions], labels: EncodedLabels
) -> tuple[dict[str, dict[str, Scores]], list[str]]:
    """Key every score column by its class. Return the scores by classifier name, and notes."""

    def assign_classifier(index: int) -> _ScoreAssigner:
        assigner = _ScoreAssigner(labels)
        assigner.add_classifier(classifiers[index], labels.y_pred[index])
        return assigner

    cohort = _ScoreAssigner(labels)
    scored = [index for index, classifier in enumerate(classifiers) if classifier.scores]
    for assigner in map_in_threads(assign_classifier, scored, row_count=len(labels.y_true)):
        cohort.merge(assigner)
    cohort.assign_unlabeled_scores()
    scores = {x.name: cohort.scores[x.name] for x in classifiers if cohort.scores.get(x.name)}
    return scores, [note.replace("{}", quote_names(x), 1) for note, x in cohort.notes.items()]


def has_values(column: Scores) -> bool:
    return not (np.isnan(column[0]) and np.isnan(column).all())


class _ScoreAssigner:
    def __init__(self, labels: EncodedLabels) -> None:
        self.classes = labels.classes
        self.targets = labels.true_classes if len(labels.true_classes) > 1 else labels.classes
        self.pair = [self.classes.index(x) for x in self.targets] if len(self.targets) == 2 else []
        self.scores: dict[str, dict[str, Scores]] = {}
        self.unlabeled: dict[str, tuple[Scores, Codes]] = {}
        self.notes: dict[str, list[str]] = {}
        """Message template to the names of the classifiers that replace its `{}`."""

    def add_classifier(self, classifier: ClassifierPredictions, y_pred: Codes) -> None:
        columns_by_label = {label: x for label, x in classifier.scores.items() if has_values(x)}
        unlabeled = columns_by_label.pop(None, None)
        raw_scores = {str(label): column for label, column in columns_by_label.items()}
        class_scores = self._match_classes(classifier, raw_scores)
        if classifier.is_user_input and len(raw_scores) == len(class_scores) == 1:
            ((label, column),) = class_scores.items()
            if self._handle_confidence(classifier, column, y_pred, self.classes.index(label)):
                return
        if class_scores:
            if classifier.is_user_input:
                class_scores = self._convert_logits(classifier, class_scores, raw_scores)
                self._validate_class_names(classifier.name, class_scores, y_pred)
            self.scores[classifier.name] = class_scores
        elif not (
            unlabeled is None or self._handle_confidence(classifier, unlabeled, y_pred, None)
        ):
            self.unlabeled[classifier.name] = unlabeled, y_pred

    def merge(self, other: Self) -> None:
        self.scores |= other.scores
        self.unlabeled |= other.unlabeled
        for template, names in other.notes.items():
            self.notes.setdefault(template, []).extend(names)

    def assign_unlabeled_scores(self) -> None:
        if self.pair:
            score_classes = infer_binary_classes(self.unlabeled, *self.pair)
        else:
            score_classes = {name: infer_multiclass_class(*x) for name, x in self.unlabeled.items()}
        for name, score_class in score_classes.items():
            if score_class is None:
                self._add_note(_NO_CLASS, name)
            else:
                label = self.classes[score_class]
                self._add_note(f'Took the scores of {{}} to be for class "{label}".', name)
                self.scores[name] = {label: self.unlabeled[name][0]}

    def _add_note(self, template: str, name: str) -> None:
        self.notes.setdefault(template, []).append(name)

    def _match_classes(
        self, classifier: ClassifierPredictions, raw_scores: Mapping[str, Scores]
    ) -> dict[str, Scores]:
        labels = list(map(normalize_label, raw_scores))
        matched = match_labels(labels, self.classes) if labels else {}
        if unknown := [label for label in labels if label not in matched]:
            from_zero = set(labels) == set(map(str, range(len(labels))))
            has_count_as_class = str(len(labels)) in self.classes
            if classifier.is_user_input and from_zero and unknown == ["0"] and has_count_as_class:
                raise MarsError(
                    f'The scores of "{classifier.name}" are numbered from 0, and the classes from '
                    "1. " + _NAMING_HINT
                )
            note = f"Left out the scores of {{}} for {quote_names(unknown)}: no row has that class."
            self._add_note(note, classifier.name)
        scores: dict[str, Scores] = {}
        for label, column in zip(labels, raw_scores.values(), strict=True):
            if label in matched and scores.setdefault(matched[label], column) is not column:
                raise MarsError(
                    f'"{classifier.name}" has two scores for class "{matched[label]}". Keep one.'
                )
        return scores

    def _handle_confidence(
        self,
        classifier: ClassifierPredictions,
        column: Scores,
        y_pred: Codes,
        score_class: int | None,
    ) -> bool:
        """Convert or drop `column` if it scores the predicted class; return whether it does."""
        is_declared = classifier.score_kind == "confidence"
        if not self.pair or score_class not in (None, *self.pair):
            if is_declared:
                self._add_note(_NOT_CONVERTED, classifier.name)
            return is_declared
        first, second = self.pair
        overlap = measure_overlap(column, y_pred, first, second, score_class=score_class)
        is_suspect = overlap.in_confidence_range or (overlap.is_heavy and score_class is None)
        if not (is_declared or is_suspect):
            return False
        converted = convert_confidence(column, y_pred == second)
        if converted is None and not (overlap.is_heavy or overlap.in_confidence_range):
            return False  # Named as a confidence, but one threshold gives the predictions.
        if converted is None or not (is_declared or overlap.is_heavy or score_class is None):
            # A slight overlap does not override a column name with a class, nor the reverse.
            self._add_note(_NOT_CONVERTED, classifier.name)
            return True
        converted[(y_pred != first) & (y_pred != second)] = np.nan
        self.scores[classifier.name] = {self.classes[second]: converted}
        self._add_note(_CONVERTED, classifier.name)
        return True

    def _convert_logits(
        self,
        classifier: ClassifierPredictions,
        class_scores: dict[str, Scores],
        raw_scores: Mapping[str, Scores],
    ) -> dict[str, Scores]:
        if classifier.score_kind == "decision" or not class_scores.keys() >= set(self.targets):
            return class_scores
        is_declared = classifier.score_kind == "logit" and len(raw_scores) > 1
        if not (is_declared or are_logits(list(raw_scores.values()))):
            table = ScoreTable(class_scores.values())
            if not self.pair and (table.reduce(np.fmax)[table.reduce(np.fmin) < 0] > 0).any():
                self._add_note(_AS_GIVEN, classifier.name)
            return class_scores
        if len(raw_scores) == 2 and self.pair:  # Ranks like softmax, without saturating.
            with np.errstate(invalid="ignore"):
                margin = class_scores[self.targets[1]] - class_scores[self.targets[0]]
            self._add_note(_LOGIT_DIFFERENCE, classifier.name)
            return {self.targets[0]: -margin, self.targets[1]: margin}
        self._add_note("Took the scores of {} as logits, and applied softmax.", classifier.name)
        # The denominator includes the logits of classes that have no rows.
        probabilities = apply_softmax({id(column): column for column in raw_scores.values()})
        return {label: probabilities[id(column)] for label, column in class_scores.items()}

    def _validate_class_names(self, name: str, scores: dict[str, Scores], y_pred: Codes) -> None:
        columns = {code: scores[x] for code, x in enumerate(self.classes) if x in scores}
        if swapped := find_swapped_class(columns, y_pred):
            label, other = (self.classes[code] for code in swapped)
            raise MarsError(
                f'The scores of "{name}" contradict its predictions: those taken for class '
                f'"{label}" are highest where it predicts "{other}". {_NAMING_HINT}'
            )
