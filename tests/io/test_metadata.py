import numpy as np
import pandas as pd
import pytest

import mars_mlflow as mars
from mars_mlflow.errors import MarsError

ROWS = 60


@pytest.fixture
def wide():
    a, b, y = np.random.default_rng(0).integers(2, size=(3, ROWS))
    return pd.DataFrame({"id": np.arange(ROWS) + 1, "true_label": y, "a": a, "b": b})


@pytest.fixture
def data(wide):
    return pd.DataFrame({"id": wide["id"], "weight": wide["id"] * 1.5, "kind": ["x", "y"] * 30})


def get_weights(result):
    return result.predictions.test_set.metadata["weight"].tolist()


def shuffle_rows(frame):
    return frame.sample(frac=1, random_state=0)


def test_a_file_is_joined_by_id_whatever_its_order_and_further_rows(wide, data, tmp_path):
    shuffle_rows(data).to_csv(tmp_path / "data.csv", index=False, sep=";", decimal=",")
    result = mars.compare_table(wide[:40], data=tmp_path / "data.csv")
    assert get_weights(result) == data["weight"][:40].tolist()
    assert result.names == ("a", "b")
    assert 'Joined the metadata in data.csv by its column "id".' in result.notes


def test_text_ids_are_found_under_any_column_name(wide, data):
    wide["id"] = data["file"] = [f"img_{n}.png" for n in range(ROWS)]
    assert get_weights(
        mars.compare_table(wide, data=shuffle_rows(data.drop(columns="id")))
    ) == list(data["weight"])


def test_order_is_used_only_where_neither_side_has_ids(wide, data):
    wide_without_ids, data_without_ids = wide.drop(columns="id"), data.drop(columns="id")
    assert (
        get_weights(mars.compare_table(wide_without_ids, data=data_without_ids))
        == data["weight"].tolist()
    )
    with pytest.raises(MarsError, match="No column holds the predictions' ids"):
        mars.compare_table(wide, data=data_without_ids)
    with pytest.raises(MarsError, match="may be in any order"):
        mars.compare_table(wide_without_ids, data=shuffle_rows(data.assign(id=range(ROWS))))
    with pytest.raises(MarsError, match="59 rows for 60 predictions"):
        mars.compare_table(wide_without_ids, data=data_without_ids[:-1])


def test_the_true_labels_confirm_or_expose_a_join_by_order(wide, data):
    data["label"] = wide["true_label"]
    without_ids = wide.drop(columns="id")
    assert get_weights(mars.compare_table(without_ids, data=data)) == data["weight"].tolist()
    with pytest.raises(MarsError, match="another order"):
        mars.compare_table(
            without_ids, data=shuffle_rows(data.drop(columns="id")).reset_index(drop=True)
        )


def test_row_numbers_beat_an_id_column_that_the_true_labels_contradict(wide, data):
    data["label"] = wide["true_label"]
    numbered = wide.assign(id=range(ROWS))[10:]
    assert get_weights(mars.compare_table(numbered, data=data)) == data["weight"][10:].tolist()


def test_missing_and_conflicting_rows_raise(wide, data):
    with pytest.raises(MarsError, match=r"lacks 2 of the 60 ids \(first: 1\)"):
        mars.compare_table(wide, data=data[2:])
    twice = pd.concat([data, data[:1].assign(weight=0)], ignore_index=True)
    with pytest.raises(MarsError, match="same id for rows that differ"):
        mars.compare_table(wide, data=twice)


def test_extra_columns_of_a_long_table_are_metadata(wide, data):
    long = wide.merge(data).melt(["id", "true_label", "weight", "kind"], None, "model", "y_pred")
    result = mars.compare_table(long, by="kind", show=["weight"])
    assert (result.segment_by, result.show) == (("kind",), ("weight",))
    assert get_weights(result) == data["weight"].tolist()
    with pytest.raises(MarsError, match="data=TABLE"):
        mars.compare_table(long, weight_column="none", by="colour")


def test_python_data_follows_the_index_the_ids_or_the_order(wide, data):
    test = shuffle_rows(wide)[:40]
    y, y_pred, expected = test["true_label"], test[["a", "b"]], (test["id"] * 1.5).tolist()
    arrays = y.to_numpy(), {name: y_pred[name].to_numpy() for name in y_pred}
    assert get_weights(mars.compare(y, y_pred, data=data)) == expected
    assert get_weights(mars.compare(*arrays, data=data.loc[test.index])) == expected
    assert get_weights(mars.compare(*arrays, data={"weight": expected})) == expected
    assert get_weights(mars.compare(*arrays, ids=test["id"].tolist(), data=data)) == expected
    assert get_weights(
        mars.compare(*arrays, ids=test["id"].tolist(), data=data.set_index("id"))
    ) == (expected)
    unnamed = mars.compare(*arrays, data=np.c_[expected, expected]).predictions.test_set.metadata
    assert unnamed["x1"].tolist() == expected
    with pytest.raises(MarsError, match="index of data lacks"):
        mars.compare(y, y_pred, data=data.loc[test.index].reset_index(drop=True))


def test_data_keeps_to_the_rows_that_all_share(wide, data):
    y_pred = {"a": wide["a"][5:], "b": wide["b"]}
    result = mars.compare(wide["true_label"], y_pred, data=data, common_rows=True)
    assert get_weights(result) == data["weight"][5:].tolist()


def test_the_column_named_like_the_predictions_ids_beats_a_saved_index(wide, data, tmp_path):
    customers = np.random.default_rng(1).permutation(ROWS)
    wide = wide.drop(columns="id").assign(customer_id=customers)
    data.drop(columns="id").assign(customer_id=customers).to_csv(tmp_path / "data.csv")
    assert get_weights(mars.compare_table(wide, data=tmp_path / "data.csv")) == list(data["weight"])


def test_an_ambiguous_join_key_raises(wide, data):
    data = data.rename(columns={"id": "order_id"}).assign(user_id=data["id"].to_numpy()[::-1])
    with pytest.raises(MarsError, match=r'"order_id" and "user_id" both hold.*column "id"'):
        mars.compare_table(wide, data=data)
    result = mars.compare_table(wide, data=data.rename(columns={"user_id": "id"}))
    assert get_weights(result) == list(data["weight"][::-1])


def test_the_true_labels_expose_ids_of_other_rows_but_may_have_been_corrected(wide, data):
    corrected = wide["true_label"].mask(wide["id"] <= 5, 1 - wide["true_label"])
    assert get_weights(mars.compare_table(wide, data=data.assign(label=corrected)))[0] == 1.5
    with pytest.raises(MarsError, match='ids in "id" stand for other rows'):
        mars.compare_table(wide, data=data.assign(label=np.roll(wide["true_label"], 7)))


def test_a_frame_that_lacks_one_id_is_not_taken_in_order(wide, data):
    data = shuffle_rows(data.replace({"id": {7: 700}})).reset_index(drop=True)
    with pytest.raises(MarsError, match=r"lacks 1 of the 60 ids \(first: 7\)"):
        mars.compare(wide["true_label"], wide[["a", "b"]], ids=wide["id"], data=data)


def test_a_reset_index_does_not_pick_the_first_rows_of_a_longer_frame(wide, data):
    test = wide[40:].reset_index(drop=True)
    with pytest.raises(MarsError, match="Pass only the test rows"):
        mars.compare(test["true_label"], test[["a", "b"]], data=data)


def test_where_keeps_the_segments_of_a_table_without_ids():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.integers(2, size=(200, 3)), columns=["true_label", "rf", "svm"])
    table = table.assign(region=rng.choice(["EU", "US"], 200), shop=rng.choice(["x", "y"], 200))
    actual = mars.compare_table(table, where={"region": "EU"}, by="shop")
    expected = mars.compare_table(table[table.region == "EU"].reset_index(drop=True), by="shop")
    pd.testing.assert_frame_equal(actual.by(), expected.by())
