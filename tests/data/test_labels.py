import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mars_mlflow.data.labels import encode_labels, find_label, merge_label_variants
from mars_mlflow.data.task import choose_task
from mars_mlflow.errors import MarsError
from mars_mlflow.runtime.labels import normalize_label, sort_labels


@pytest.mark.parametrize("one", [1, 1.0, np.int8(1), " 1 ", "+1", "1.00", "1,0", "1.000000e+00"])
def test_a_whole_number_has_one_normalized_form(one):
    assert normalize_label(one) == "1"


@pytest.mark.parametrize("label", ["007", "1.5", "1,000", "1E5", ">50K.", "=SUM(A1)", "模型"])
def test_other_labels_stay_as_written(label):
    assert normalize_label(label) == label


@given(st.lists(st.integers(-3, 130), min_size=1), st.sampled_from(["int16", "int64", "float32"]))
def test_encoding_gives_back_the_labels_and_only_their_classes(values, dtype):
    labels = encode_labels(np.array(values, dtype=dtype))
    assert list(labels) == [str(value) for value in values]
    assert list(labels.categories) == [str(value) for value in sorted(set(values))]


def test_encoding_leaves_the_array_it_was_given_alone():
    values = np.array([1, 2, 1], dtype=np.int8)
    encode_labels(values)
    assert values.tolist() == [1, 2, 1]


def test_booleans_are_normalized_alike_as_values_and_as_text():
    assert list(encode_labels(np.array([True, False]))) == ["True", "False"]
    assert list(encode_labels(["TRUE", "false"])) == ["True", "False"]


def test_blanks_are_missing_and_unused_categories_go():
    labels = encode_labels(pd.Categorical(["a", None, " "], categories=["z", "a", " "]))
    assert labels.codes.tolist() == [0, -1, -1]
    assert list(labels.categories) == ["a"]


def test_numbers_sort_by_value_before_text():
    assert sort_labels(["b", "10", "-1", "2", "A"]) == ("-1", "2", "10", "A", "b")


def test_variants_merge_into_the_most_frequent_but_short_codes_do_not():
    merged = merge_label_variants({"no": 1, "No": 5, "True": 1, "1": 3, "Bb": 2, "BB": 2})
    assert merged == {"no": "No", "No": "No", "True": "1", "1": "1", "Bb": "Bb", "BB": "BB"}


@pytest.mark.parametrize(
    ("requested_label", "classes", "expected"),
    [
        (1.0, ["0", "1"], "1"),
        (1, ["False", "True"], "True"),
        ("YES", ["No", "Yes"], "Yes"),
        (1, ["'-1'", "'1'"], "'1'"),
        ("a", ["A", "a"], "a"),
    ],
)
def test_a_class_is_found_by_a_variant_label(requested_label, classes, expected):
    assert find_label(requested_label, classes) == expected


def test_an_unknown_class_is_rejected_with_the_choices():
    with pytest.raises(MarsError, match=r'no class "cow".*"cat", "dog"'):
        find_label("cow", ["cat", "dog"])


@pytest.mark.parametrize(
    ("counts", "positive"),
    [
        ({"0": 1, "1": 9}, "1"),
        ({"-1": 1, "1": 9}, "1"),
        ({"'-1'": 1, "'1'": 9}, "'1'"),
        ({"False": 1, "True": 9}, "True"),
        ({"NO": 1, "Yes": 9}, "Yes"),
        ({"1": 3, "2": 7}, "1"),
        ({"good": 7, "bad": 3}, "bad"),
        ({"b": 5, "a": 5}, "b"),
        ({"good": 7, "bad": 3, "unsure": 0}, "bad"),
        ({"0": 5, "1": 0}, "1"),
        ({"a": 1, "b": 2, "c": 3}, None),
    ],
)
def test_default_positive_class(counts, positive):
    assert choose_task(counts).positive == positive
