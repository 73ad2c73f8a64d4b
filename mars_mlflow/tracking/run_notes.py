"""Report notes on the provenance and comparability of a cohort's runs."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

import pandas as pd

from mars_mlflow.data.labels import quote_names
from mars_mlflow.tracking.classifier_runs import ClassifierRun
from mars_mlflow.tracking.cohort_rules import find_test_difference
from mars_mlflow.tracking.model_versions import parse_version_uri


def build_run_notes(runs: Mapping[str, ClassifierRun], ids: pd.Index) -> list[str]:
    """Return the notes. `runs` are keyed by display name, and `ids` are one run's row ids."""
    return [
        *_describe_model_versions(runs),
        *_merge_import_notes(runs),
        *_describe_test_differences(runs),
        *_describe_positional_ids(runs, ids),
    ]


def _describe_model_versions(runs: Mapping[str, ClassifierRun]) -> Iterator[str]:
    """Name the version that each alias resolved to, because aliases are mutable."""
    for name, run in runs.items():
        registered = parse_version_uri(run.model_uri)
        if registered and name != f"{registered[0]} v{registered[1]}":
            yield f'"{name}" is version {registered[1]} of the registered model "{registered[0]}".'


def _merge_import_notes(runs: Mapping[str, ClassifierRun]) -> Iterator[str]:
    names_by_note = defaultdict(list)
    for name, run in runs.items():
        for note in dict.fromkeys(run.notes):
            names_by_note[note].append(name)
    for note, names in names_by_note.items():
        yield note if len(names) == len(runs) else f"For {quote_names(names)}: {note}"


def _describe_test_differences(runs: Mapping[str, ClassifierRun]) -> Iterator[str]:
    hashed = {name: run for name, run in runs.items() if run.folds or run.columns or run.texts}
    if not hashed:
        return
    reference = max(hashed, key=lambda name: bool(hashed[name].folds))
    names_by_difference = defaultdict(list)
    for name, run in hashed.items():
        has_same_ids = run.test_set == hashed[reference].test_set
        if has_same_ids and (aspect := find_test_difference(hashed[reference], run)):
            names_by_difference[aspect].append(name)
    for aspect, names in names_by_difference.items():
        quoted = quote_names(names)
        yield f'Compared as asked, though {quoted} had other {aspect} than "{reference}".'
    without_folds = [name for name, run in runs.items() if not run.folds]
    if hashed[reference].folds and without_folds:
        yield (
            f'"{reference}" was cross-validated. Whether the same folds were used is not known for '
            f"{quote_names(without_folds)}."
        )


def _describe_positional_ids(runs: Mapping[str, ClassifierRun], ids: pd.Index) -> Iterator[str]:
    """Warn about runs logged without ids, whose rows are matched by position only."""
    without_ids = [name for name, run in runs.items() if not run.columns and not run.data]
    note_sets = {run.notes for run in runs.values()}
    is_same_import = len(note_sets) == 1 and any(note_sets)
    if without_ids and not is_same_import and ids.equals(pd.RangeIndex(len(ids))):
        yield (
            f"The rows of {quote_names(without_ids)} are known only by position and true label, "
            "which another test set could share. Pass ids to rule that out."
        )
