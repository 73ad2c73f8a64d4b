"""Read unlabeled predictions, and draw the rows to label."""

from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from mars_mlflow.comparison.reasons.segments import parse_column_names
from mars_mlflow.data.id_lookup import select_rows
from mars_mlflow.data.labels import quote_names
from mars_mlflow.data.provenance import InputProvenance
from mars_mlflow.data.sampling import drawing
from mars_mlflow.data.sampling.population import Population
from mars_mlflow.data.sampling.sample import Sample
from mars_mlflow.data.sampling.stratum_tokens import parse_token
from mars_mlflow.data.task import find_conventional_positive
from mars_mlflow.errors import Fix, MarsError, Placeholder
from mars_mlflow.io.formats.column_names import find_column_name
from mars_mlflow.io.formats.files import prefix_errors, read_table
from mars_mlflow.io.layouts.conventions import is_output_name
from mars_mlflow.io.layouts.sources import Source, read_alignment
from mars_mlflow.io.metadata import read_metadata
from mars_mlflow.io.sample_file import (
    ID,
    RESERVED_COLUMNS,
    STRATUM,
    SampleFile,
    build_sample_frame,
)
from mars_mlflow.io.weight_roles import build_predictions
from mars_mlflow.option_fields import accept_keywords, get_values
from mars_mlflow.options import ComparisonOptions, MetadataOptions, ReadOptions, SampleOptions
from mars_mlflow.runtime.parsing.values import normalize_column_name
from mars_mlflow.workflows.comparing.tables import run_on_engine, to_sources

if TYPE_CHECKING:
    from mars_mlflow.engines.prediction_log import PredictionLog


class SampleRequest(SampleOptions, MetadataOptions, ReadOptions):
    source: Any = field(kw_only=False)


@dataclass(frozen=True, eq=False)
class SampleResult:
    notes: tuple[str, ...]
    """How the predictions were read."""
    sample: Sample
    frame: pd.DataFrame
    """The table to label, with the rows of `earlier` first."""
    earlier: SampleFile | None
    """The sample that was extended."""


@accept_keywords(SampleRequest)
def draw_sample(request: SampleRequest) -> pd.DataFrame:
    """Select the rows whose labels best compare classifiers that have none yet.

    Args:
        source: Predictions, in any form that `compare_table` takes.

    Returns:
        `instance_id`, `stratum`, `sample_weight`, an empty `true_label` and the `show` columns, in
        random order. Filled in, it is the `truth` of `compare_table` on the same predictions.

    >>> predictions = {"old": [1, 1, 0, 0, 0] * 100, "new": [0, 1, 1, 0, 0] * 100}
    >>> draw_sample(predictions, size=30).shape
    (30, 4)
    """
    return sample_sources(to_sources(request.source), request).frame


def sample_sources(sources: Sequence[Source], request: SampleRequest) -> SampleResult:
    """Read `sources`, select the rows, and build the table to label."""
    if request.truth is not None:
        raise MarsError(
            "truth does not apply to drawing a sample. To add rows to an earlier one, ",
            Fix(extend=Placeholder("FILE")),
            ".",
        )
    earlier = None if request.extend is None else _open_sample(request)
    try:
        return _read_and_draw(sources, request, earlier)
    except MarsError:
        if earlier and request.classifiers:  # It may have been drawn for all classifiers.
            with suppress(MarsError):
                return _read_and_draw(sources, replace(request, classifiers=()), earlier)
        raise


def _read_and_draw(
    sources: Sequence[Source], request: SampleRequest, earlier: SampleFile | None
) -> SampleResult:
    validate_shown_columns(names := _list_requested_columns(request, ID))
    values = get_values(request, ReadOptions, MetadataOptions)
    options = ComparisonOptions(**values, show=names)
    draw = partial(_draw_from_log, request=request, earlier=earlier, options=options)
    inherited = _list_inherited_columns(earlier, ())
    result = run_on_engine(draw, sources, options, needs_truth=False, optional_columns=inherited)
    return result or _draw_in_memory(sources, request, earlier)


def _draw_in_memory(
    sources: Sequence[Source], request: SampleRequest, earlier: SampleFile | None
) -> SampleResult:
    alignment = read_alignment(sources, request, needs_two=True, is_labeled=False)
    provenance = alignment.provenance
    names = _list_requested_columns(request, provenance.id_column)
    validate_shown_columns(names, provenance.prediction_columns)
    inherited = _list_inherited_columns(earlier, provenance.prediction_columns)
    names += [x for x in inherited if x in provenance.other_columns]
    columns = read_metadata(alignment, sources, request, request.data, names)
    predictions = build_predictions(alignment, columns, request)
    sample = _draw_rows(Population.from_predictions(predictions), provenance, request, earlier)
    metadata = None if columns.metadata is None else columns.metadata.iloc[sample.rows]
    return _build_result(sample, metadata, predictions.provenance, request, earlier)


def _draw_from_log(
    log: PredictionLog,
    _: ExitStack,
    request: SampleRequest,
    earlier: SampleFile | None,
    options: ComparisonOptions,
) -> SampleResult:
    from mars_mlflow.engines.backends.part_files import UnsupportedInputError
    from mars_mlflow.engines.label_sample import collect_unlabeled_rows, read_population

    validate_shown_columns(_list_requested_columns(request, ID), log.provenance.prediction_columns)
    tokens = filter(None, map(parse_token, earlier.strata if earlier else ()))
    if any(x.options.max_bin_count > 1 for x in tokens):
        raise UnsupportedInputError.build("the score bins of the sample to extend")
    population = read_population(log, earlier, options)
    sample, metadata = _draw_rows(population, log.provenance, request, earlier), None
    if log.metadata_columns:
        ids = pd.Index(sample.frame[ID])
        rows = collect_unlabeled_rows(population.queries, ids)
        metadata = select_rows(rows.test_set.metadata, rows.ids, ids)
    return _build_result(sample, metadata, log.provenance, request, earlier)


def _draw_rows(
    population: Population,
    provenance: InputProvenance,
    request: SampleRequest,
    earlier: SampleFile | None,
) -> Sample:
    drawn = None
    if earlier:
        ids = earlier.read_ids(population.ids, provenance.id_column)
        drawn = pd.DataFrame({ID: ids, STRATUM: earlier.strata.to_numpy()})
    elif request.positive is None:
        _validate_clear_positive(population)
    return drawing.draw_sample(
        population,
        request.size,
        positive=request.positive,
        baseline=request.baseline,
        candidate=request.candidate,
        unflagged=request.unflagged,
        seed=request.seed,
        extend=drawn,
    )


def _open_sample(request: SampleRequest) -> SampleFile:
    (source,) = to_sources(request.extend, allow_multiple=False)
    title = "the sample" if isinstance(source, pd.DataFrame) else Path(source).name
    with prefix_errors(title):
        sample = SampleFile.from_table(read_table(source, sheet=request.get_sheet(source)), title)
    if sample is None:
        raise MarsError(f'extend must be a table from `sample`, and {title} has no "{STRATUM}".')
    return sample


def _list_requested_columns(request: SampleRequest, id_column: str | None) -> list[str]:
    id_keys = [normalize_column_name(x) for x in (ID, id_column or ID)]
    return [x for x in parse_column_names(request.show) if normalize_column_name(x) not in id_keys]


def _list_inherited_columns(
    earlier: SampleFile | None, prediction_columns: Sequence[str]
) -> list[str]:
    """Return the columns of `earlier` that an extension shows, if the predictions have them."""
    return [
        x for x in (earlier.table.frame if earlier else ()) if not _is_hidden(x, prediction_columns)
    ]


def _build_result(
    sample: Sample,
    metadata: pd.DataFrame | None,
    provenance: InputProvenance,
    request: SampleRequest,
    earlier: SampleFile | None,
) -> SampleResult:
    """Build the table to label. `metadata` has the rows of `sample`."""
    metadata = pd.DataFrame(index=sample.frame.index) if metadata is None else metadata
    names = _list_requested_columns(request, provenance.id_column)
    matches = {x: find_column_name(metadata, [normalize_column_name(x)]) for x in names}
    if unknown := [x for x in names if matches[x] is None]:
        raise MarsError(
            f"show={quote_names(unknown)} not found; available columns: "
            f"{quote_names(metadata, 30)}."
        )
    inherited = _list_inherited_columns(earlier, provenance.prediction_columns)
    shown = dict.fromkeys([*(x for x in inherited if x in metadata), *matches.values()])
    frame = build_sample_frame(sample.frame, metadata[list(shown)])
    notes = provenance.notes + provenance.metadata_notes
    return SampleResult(notes, sample, earlier.extend(frame) if earlier else frame, earlier)


def validate_shown_columns(names: Sequence[str], prediction_columns: Sequence[str] = ()) -> None:
    """Raise `MarsError` if one of `names` holds predictions, or is a column of every sample."""
    if hidden := [x for x in names if _is_hidden(x, prediction_columns)]:
        raise MarsError(
            f"show cannot include {quote_names(hidden)}: a prediction or score would bias the "
            f"labels, and {quote_names(RESERVED_COLUMNS[:4])} are the sample's own. Remove it."
        )


def _is_hidden(name: str, prediction_columns: Sequence[str]) -> bool:
    keys = [normalize_column_name(x) for x in (*prediction_columns, *RESERVED_COLUMNS)]
    return is_output_name(name) or normalize_column_name(name) in keys


def _validate_clear_positive(population: Population) -> None:
    """Without true labels, only a convention identifies the positive one of two classes."""
    classes = population.classes
    if len(classes) <= 2 and not find_conventional_positive(classes):
        raise MarsError(
            f"Cannot infer the positive class among {quote_names(classes)}. For the one that is "
            "predicted less often, ",
            Fix(positive=classes[np.argmin(population.count_predictions())]),
            ".",
        )
