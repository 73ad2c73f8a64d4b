import numpy as np
import pytest

from mars_mlflow.metrics.bitsets import pack_bits
from mars_mlflow.metrics.counting import RowCounter

MASKS = np.random.default_rng(0).random((3, 150)) < 0.4
GROUP_CODES = np.random.default_rng(1).permutation(np.arange(150).repeat(4))
GROUPED = RowCounter(GROUP_CODES, 150)


def test_bitsets_and_masks_have_the_same_counts():
    counter, within = RowCounter(), np.arange(150) > 70
    assert counter.count_bits(pack_bits(MASKS)).tolist() == counter.count(MASKS).tolist()
    expected = (MASKS & within).astype(int) @ MASKS.T
    assert counter.count_overlaps(pack_bits(MASKS), pack_bits(within)).tolist() == expected.tolist()


def test_copies_within_a_group_do_not_narrow_an_interval():
    expected = RowCounter().estimate_proportions(MASKS[:2], MASKS[2])
    copies = MASKS[:, GROUP_CODES]
    np.testing.assert_allclose(GROUPED.estimate_proportions(copies[:2], copies[2]), expected)
    independent = GROUPED.drop_groups().estimate_proportions(copies[:2], copies[2])
    assert (independent.low > expected.low).all()


def test_copies_within_a_group_scale_the_standard_error_of_a_difference():
    differences = MASKS[0].astype(int) - MASKS[1]
    single = RowCounter().estimate_difference(differences)
    copied = GROUPED.estimate_difference(differences[GROUP_CODES])
    assert single.null_variance == np.count_nonzero(differences)
    assert copied.variance == pytest.approx(16 * single.variance)
    assert copied.positive_part - copied.negative_part == 4 * differences.sum()
    assert copied.max_magnitude == 4


def test_sorted_group_totals_omit_only_the_empty_groups():
    rows = GROUPED.sort_by_group(np.flatnonzero(GROUP_CODES % 3 == 0))
    counter, values = GROUPED.take(rows), rows.astype(float)
    assert (
        counter.sum_by_sorted_group(values).tolist() == counter.sum_by_group(values)[::3].tolist()
    )


def test_folds_are_stratified_and_do_not_split_a_group():
    y_true = GROUP_CODES < 50
    folds = GROUPED.assign_folds(y_true, 5)
    assert len(set(zip(GROUP_CODES, folds, strict=True))) == 150
    assert np.bincount(folds, y_true).tolist() == [40] * 5
