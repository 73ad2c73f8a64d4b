import numpy as np
import pandas as pd
import pytest

from mars_mlflow.errors import MarsError
from mars_mlflow.io.datasets.dataset import read_dataset
from mars_mlflow.io.datasets.external_test_set import read_test_file

N = np.arange(24)
TABLE = pd.DataFrame(
    {
        "customerID": [f"C-{n}" for n in N],
        "Monthly Fee": np.where(N == 3, np.nan, N * 1.25),
        "plan": np.where(N % 2, "basic", "plus"),
        "joined": pd.date_range("2024-01-01", periods=24),
        "remark": [f"called about bill {n}" for n in N],
        "Churn": np.where(N % 3, "No", "Yes"),
    }
)


@pytest.fixture
def read(write):
    def read(frame=TABLE, header=True, **options):
        return read_dataset(write(frame.to_csv(index=False, header=header), "data.csv"), **options)

    return read


def test_a_mixed_table_is_read_with_no_set_up(read):
    data = read(TABLE.assign(unused=None))
    features = TABLE.drop(columns=["customerID", "Churn"])
    pd.testing.assert_frame_equal(data.features, features, check_dtype=False)
    assert list(data.labels) == TABLE["Churn"].tolist()
    assert data.ids.tolist() == TABLE["customerID"].tolist()
    assert (data.target, data.positive, data.id_column) == ("Churn", "Yes", "customerID")
    assert data.choices == (
        "Target: Churn (the last column)",
        "Positive class: Yes (by convention; 8 of 24 rows)",
        "Row id: customerID (an identifier, so no feature; keep= uses it)",
        "Numbers (1): Monthly Fee",
        "Categories (1): plan",
        "Free text (1): remark",
        "Dates (1): joined",
        "Empty columns: unused",
        "Missing values: Monthly Fee (1)",
    )


def test_choices_can_be_overridden_in_any_case_and_spacing(read):
    data = read(target="PLAN", positive="Basic", id_column="Remark", split_columns=["monthly_fee"])
    assert (data.target, data.positive, data.id_column) == ("plan", "basic", "remark")
    assert list(data.features) == ["joined", "Churn"]
    assert data.split_columns["monthly_fee"].equals(TABLE["Monthly Fee"])


def test_a_conventional_name_beats_the_last_column(read):
    assert read(TABLE.rename(columns={"plan": "Class Label"})).target == "Class Label"


def test_unlabelled_rows_are_counted_and_the_others_keep_their_position(read):
    labels = ["a", "", "b", "?", "c", "a"]
    data = read(pd.DataFrame({"x": [5, 6, 7, 8, 9, 5], "label": labels}))
    assert data.ids.tolist() == [0, 2, 4, 5]
    assert data.features["x"].to_dict() == {0: 5, 1: 7, 2: 9, 3: 5}
    assert data.positive is None
    assert "Rows with no label, left out: 2 of 6" in data.choices


def test_variants_of_a_label_are_one_class(read):
    data = read(TABLE.assign(Churn=["yes ", *TABLE["Churn"][1:]]))
    assert data.labels.value_counts().to_dict() == {"No": 16, "Yes": 8}


def test_an_unreadable_number_is_reported(read):
    data = read(TABLE.assign(plan=["ask me", *N[1:]]))
    assert data.features["plan"].isna().sum() == 1
    assert '1 (first: "ask me" in data row 1)' in data.choices[-1]


@pytest.mark.parametrize("columns", [list(TABLE), ["Monthly Fee", "Churn"], ["plan", "Churn"]])
def test_without_a_header_no_row_is_lost(columns, read):
    data = read(TABLE[columns], header=False)
    assert len(data.labels) == 24
    assert data.target == f"column_{len(columns)}"


def test_a_sparse_first_row_is_not_a_title(write):
    assert len(read_dataset(write("1,,,,0\n" + "1,2,3,4,1\n5,6,7,8,0\n" * 3)).labels) == 7


@pytest.mark.parametrize("header", ["0,1,2", "2023,2024,kind"])
def test_numbers_may_be_column_names(header, write):
    data = read_dataset(write(f"{header}\n" + "1.5,2,a\n3,4.5,b\n" * 3))
    assert [*data.features, data.target] == header.split(",")


@pytest.mark.parametrize(
    ("name", "values", "role"),
    [
        ("PassengerId", N * 7, "id"),
        ("", N + 1, "id"),
        ("n", N[::-1], "id"),
        ("account_no", N * 7 + 100, "id"),
        ("file", [f"img{n}.png" for n in N], "id"),
        ("patient_id", np.minimum(N, 20), "neither"),
        ("store_id", N % 3, "feature"),
        ("paid", N * 7, "feature"),
        ("index", N / 7, "feature"),
        ("observation", TABLE["remark"], "feature"),
    ],
)
def test_identifiers_are_never_features(name, values, role, read):
    data = read(pd.DataFrame({name: values, "x": N % 5, "label": N % 2}))
    assert (data.id_column is not None) == (role == "id")
    assert list(data.features) == ([name, "x"] if role == "feature" else ["x"])


def test_the_hash_ignores_how_the_table_was_saved(read, write, tmp_path):
    TABLE.to_parquet(tmp_path / "data.parquet")
    TABLE.to_excel(tmp_path / "data.xlsx", index=False)
    german = TABLE.iloc[:, ::-1].to_csv(index=False, sep=";", decimal=",", date_format="%d.%m.%Y")
    paths = [tmp_path / "data.parquet", tmp_path / "data.xlsx", write("Kunden\n" + german)]
    assert {read_dataset(x, target="Churn").content_hash for x in paths} == {read().content_hash}


@pytest.mark.parametrize("column", TABLE.columns[:-1])
def test_the_hash_sees_a_changed_cell_and_a_dropped_column(column, read):
    changed = TABLE.copy()
    changed.loc[[0, 1], column] = TABLE.loc[[1, 0], column].to_numpy()
    assert len({read(x).content_hash for x in (TABLE, changed, TABLE.drop(columns=column))}) == 3


def test_the_hash_sees_a_changed_label(read):
    assert read(TABLE.assign(Churn=["No", *TABLE["Churn"][1:]])).content_hash != read().content_hash


def test_a_test_file_is_read_like_the_training_file(read, write):
    text = (
        "CHURN;plan;joined;monthly fee;remark;customerID;extra\n"
        "yes.;PLUS;25.12.2024;1,5;;T-1;a\n"
        "yes.;gold;01.02.2024;1,250;;T-2;b\n"
    )
    train = read()
    test = read_test_file(write(text), train)
    assert (test.target, test.positive, test.formats) == (train.target, "Yes", train.formats)
    assert test.features.dtypes.equals(train.features.dtypes)
    assert test.features["Monthly Fee"].tolist() == [1.5, 1.25]
    assert test.features["plan"].tolist() == ["plus", "gold"]
    assert test.features["joined"].dt.month.tolist() == [12, 2]
    assert list(test.labels) == ["Yes", "Yes"]
    assert test.ids.tolist() == ["T-1", "T-2"]


def test_a_test_file_must_have_the_same_features_and_classes(read, write):
    with pytest.raises(MarsError, match='no column "plan", which the training file has'):
        read_test_file(write(TABLE.drop(columns="plan").to_csv()), read())
    with pytest.raises(MarsError, match="share nothing"):
        read_test_file(write(TABLE.assign(Churn=N % 2).to_csv()), read())


@pytest.mark.parametrize(
    ("frame", "options", "message"),
    [
        (TABLE.iloc[:, ::-1], {}, 'target=COLUMN; those with few values are "Churn", "plan"'),
        (TABLE.assign(Churn=[None, *TABLE["Churn"][1:]]), {}, "Cannot infer the target column"),
        (TABLE, {"target": "left"}, 'target="left" is not in the table.*"Churn"'),
        (TABLE.assign(label=None), {}, '"label" has no values'),
        (TABLE.assign(label="?"), {}, 'No row has a label in "label"'),
        (TABLE.assign(Churn="No"), {}, 'only one class, "No"'),
        (TABLE, {"target": "Monthly Fee"}, "23 different values in 23 rows"),
        (TABLE, {"target": "customerID"}, "24 different values in 24 rows"),
        (TABLE, {"positive": "maybe"}, 'no class "maybe"'),
        (TABLE, {"id_column": "plan"}, '"plan" has plus more than once'),
        (TABLE, {"id_column": "Monthly Fee"}, "empty in data row 4"),
        (TABLE, {"target": "plan", "split_columns": ["plan"]}, '"plan" is the target'),
        (TABLE[["customerID", "Churn"]], {}, "No column is left"),
    ],
)
def test_invalid_input_raises(frame, options, message, read):
    with pytest.raises(MarsError, match=f"^data.csv: .*{message}"):
        read(frame, **options)


def test_ambiguous_and_continuous_targets_raise(read):
    with pytest.raises(MarsError, match=r'Both "target" and "label" .* target=COLUMN'):
        read(TABLE.assign(label=N % 2, target=N // 12))
    with pytest.raises(MarsError, match='"target" has 24 different values'):
        read(TABLE.assign(target=N * 7)[["target", "plan", "Churn"]])


def test_notes_on_skipped_rows_are_redacted(tmp_path):
    rows = "".join(f"{n % 7},{n % 5},{'ab'[n % 2]}\n" for n in range(30))
    (tmp_path / "t.csv").write_text(f"Private ward\n\nx,z,label\n{rows}3,3,\nTotal,63,\n")
    assert set(read_dataset(tmp_path / "t.csv").notes) == {
        "Skipped the lines above the table.",
        "Skipped 1 of the rows as totals.",
        "Rows with no label, left out: 1 of 31.",
    }
