"""Match a sample's rows and strata to the predictions that it was drawn for."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from mars_mlflow.data.id_lookup import IdLookup, Indices
from mars_mlflow.data.predictions import Mask
from mars_mlflow.data.sampling.design import SampleDesign
from mars_mlflow.data.sampling.population import Population
from mars_mlflow.data.sampling.strata import Strata
from mars_mlflow.data.sampling.stratum_tokens import parse_token
from mars_mlflow.errors import MarsError


class DrawnRows(NamedTuple):
    """A sample's rows, in the order of its file. The arrays have shape (drawn rows,)."""

    strata: Strata
    rows: Indices
    stratum_indices: Indices
    round_numbers: Indices


def read_design(
    population: Population, ids: pd.Index, strata: Any, is_labeled: Mask
) -> tuple[Indices, SampleDesign]:
    """Return the labeled rows of a sample, as indices into `population`, and their design.

    Args:
        population: All rows that the sample was drawn from.
        ids: The sample's ids, with or without the rows that were left blank.
        strata: The sample's `stratum` column.
        is_labeled: Whether each of `ids` has a true label.
    """
    drawn, is_labeled = locate_sample(population, ids, strata), np.asarray(is_labeled, bool)
    if not is_labeled.any():
        raise MarsError(f"None of the sample's {len(ids):,} rows has a true label. Fill them in.")
    sizes, blocks = drawn.strata.sizes, drawn.strata.stratum_blocks
    weights = sizes.astype(float)
    if population.weights is not None:  # A block's weight is shared among its score bins.
        block_weights = np.bincount(drawn.strata.row_blocks, population.weights, blocks[-1] + 1)
        weights *= (block_weights / np.bincount(blocks, sizes).clip(min=1))[blocks]
    return drawn.rows[is_labeled], SampleDesign(
        drawn.stratum_indices[is_labeled],
        tuple(sizes.tolist()),
        tuple(weights.tolist()),
        tuple(drawn.strata.is_mixed.tolist()),
        drawn.strata.positive,
        int(drawn.round_numbers[is_labeled].max()),
    )


def locate_sample(population: Population, ids: pd.Index, values: Any) -> DrawnRows:
    """Rebuild the strata that the `stratum` column `values` names, and find `ids` in them."""
    if not len(ids):
        raise MarsError("The sample has no rows. Give the file that `sample` wrote.")
    codes, distinct_values = pd.factorize(np.asarray(values, object), use_na_sentinel=False)
    tokens = [x for x in map(parse_token, distinct_values) if x]
    if len(tokens) < len(distinct_values):
        is_invalid = np.array([parse_token(x) is None for x in distinct_values])[codes]
        _validate_rows(ids, is_invalid, "have no valid stratum")
    options, fingerprint = tokens[0].options, tokens[0].fingerprint
    is_from_other_sample = np.array(
        [(x.options, x.fingerprint) != (options, fingerprint) for x in tokens]
    )
    _validate_rows(ids, is_from_other_sample[codes], "come from another sample than the first row")
    for positive in (None, *population.classes):
        if options.compute_fingerprint(population, positive) == fingerprint:
            break
    else:
        raise MarsError(
            "The sample was drawn for other predictions: the rows, the classifiers or their "
            f"predicted labels differ from these {population.count_rows():,} rows of "
            f"{len(population.names):,} classifiers. Give the predictions that `sample` read, "
            "with the same options and without any rows added since, or draw a new sample."
        )
    strata, rows = Strata(population, positive, options), _locate_ids(population.ids, ids)
    _validate_rows(ids, rows < 0, "have an id that the predictions lack")
    _validate_rows(ids, pd.Index(rows).duplicated(), "repeat an id")
    indices, round_numbers = np.array([x[:2] for x in tokens])[codes].T
    blocks = np.append(strata.stratum_blocks, -1).take(indices, mode="clip")
    _validate_rows(ids, blocks != strata.row_blocks[rows], "are not in the stratum that they name")
    exceeds_size = np.bincount(indices, minlength=len(strata.sizes)) > strata.sizes
    _validate_rows(ids, exceeds_size[indices], "name a stratum that has fewer rows")
    return DrawnRows(strata, rows, indices, round_numbers)


def _locate_ids(population_ids: pd.Index, ids: pd.Index) -> Indices:
    """Index the few `ids` rather than the population's. An absent id gets -1."""
    lookup = IdLookup(ids)
    indices = lookup.locate(population_ids)
    rows, matches = np.full(len(ids), -1), np.flatnonzero(indices >= 0)
    rows[indices[matches]] = matches
    return rows[lookup.locate(ids)]


def _validate_rows(ids: pd.Index, is_invalid: Mask, problem: str) -> None:
    if is_invalid.any():
        raise MarsError(
            f"{is_invalid.sum():,} of the sample's {len(ids):,} rows {problem} (first: id "
            f"{ids[is_invalid.argmax()]}). Keep instance_id and stratum as `sample` wrote them, "
            "and add rows only by extending the sample."
        )
