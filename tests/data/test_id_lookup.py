import numpy as np
import pandas as pd
import pytest

from mars_mlflow.data.id_lookup import IdLookup, are_distinct, factorize_ids

ID_FORMATS = [int, lambda n: n * 7 - 2**62, "{}".format, lambda n: f"größe/{n:0{n % 40}}.png"]


def build_index(values):
    ids = pd.Index(values)
    return ids if ids.dtype == np.int64 else ids.astype("str")


@pytest.mark.parametrize("format_id", ID_FORMATS)
@pytest.mark.parametrize("repeats", [0, 1])
def test_ids_are_factorized_as_in_pandas(format_id, repeats):
    ids, rng = build_index([format_id(n) for n in range(1_000)]), np.random.default_rng(0)
    first = ids[:900].append(ids[:repeats])
    groups = [first, first[::-1], ids[rng.permutation(1_000)], ids[rng.integers(1_000, size=50)]]
    numbers, distinct = factorize_ids(groups)
    expected, in_order = first.append(groups[1:]).factorize()
    assert (np.concatenate(numbers) == expected).all()
    assert distinct.equals(in_order)
    assert are_distinct(first) == (not repeats)


@pytest.mark.parametrize("format_id", ID_FORMATS)
def test_ids_are_found_where_pandas_finds_them(format_id):
    ids = build_index([format_id(n) for n in range(3_000)])
    queries = ids[np.random.default_rng(0).integers(3_000, size=70_000)]
    queries = queries[:100].append(queries[100:])
    assert (IdLookup(ids[:2_000]).locate(queries) == ids[:2_000].get_indexer(queries)).all()


def test_ids_that_differ_only_in_their_ends_are_distinct():
    lookup = IdLookup(build_index(["a", "a ", "a\0", "", "???????"]))
    queries = ["a ", "a\0", "a", "a  ", None, "", "????????", "???????" + "x" * 20]
    assert lookup.locate(build_index(queries)).tolist() == [1, 2, 0, -1, -1, 3, -1, -1]


def test_integer_ids_match_their_string_form():
    assert IdLookup(build_index(["x", "07", "7"])).locate(build_index([7, 8])).tolist() == [2, -1]
    assert IdLookup(build_index([8, 7])).locate(build_index(["x", "07", "7"])).tolist() == [
        -1,
        -1,
        1,
    ]
    assert IdLookup(build_index([7])[:0]).locate(build_index([7])).tolist() == [-1]


def test_very_long_ids_are_factorized_too():
    first = build_index(["a" * 300 + end for end in "xyz"])
    assert factorize_ids([first, first[::-1]])[0][1].tolist() == [2, 1, 0]
    assert are_distinct(first)
