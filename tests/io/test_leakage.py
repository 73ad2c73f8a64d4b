"""Identifier and target leakage detection, and ambiguous values."""

import numpy as np
import pandas as pd
import pytest

from mars_mlflow.errors import MarsError
from mars_mlflow.io.datasets.dataset import read_dataset
from mars_mlflow.io.datasets.external_test_set import read_test_file

N = np.arange(240)
RNG = np.random.default_rng(0)
X = RNG.normal(size=240).round(5)
CHURN = np.where(RNG.random(60) < 0.5, "Yes", "No").repeat(4)
SPREAD = np.sort(RNG.choice(100_000, 240, replace=False))
DAYS = pd.date_range("2022-01-01", periods=240, freq="3D")
MONTHS = pd.date_range("2019-01-01", periods=60, freq="MS").repeat(4)


@pytest.fixture
def read(write):
    def read(columns, sep=",", **options):
        frame = pd.DataFrame({**columns, "x": X, "Churn": columns.get("Churn", CHURN)})
        return read_dataset(write(frame.to_csv(index=False, sep=sep), "data.csv"), **options)

    return read


@pytest.mark.parametrize(
    "name", ["customerid", "EmployeeNumber", "CaseNo", "patient_nbr", "SK_ID_CURR", "jobid"]
)
def test_an_identifier_is_known_by_name_whether_or_not_it_repeats(read, name):
    once, repeated = read({name: SPREAD}), read({name: SPREAD[N % 60]})
    assert list(once.features) == list(repeated.features) == ["x"]
    assert (once.id_column, list(once.shared_ids)) == (name, [])
    assert (repeated.id_column, list(repeated.shared_ids)) == (None, [name])


@pytest.mark.parametrize(
    ("name", "values", "kind"),
    [
        ("ref", 500 + 3 * N, None),
        ("ticket", RNG.permutation(N) + 1000, None),
        ("ref", [f"R{n // 4}" for n in N], None),
        ("subject", N // 20, None),
        ("ref", [f"R{n % 60}" for n in N], "category"),
        ("store_id", N % 12, "category"),
        ("store_id", N % 48, "category"),
        ("store_id", N // 4, None),
        ("patient_id", N % 8, None),
        ("contact", [f"u{n % 60}@example.org" for n in N], None),
        ("h", [f"{n:016x}" for n in SPREAD[N % 60] * 7**11], None),
        ("pesel", RNG.integers(10**9, 10**10, 60)[N % 60], None),
        ("seen_at", 1_600_000_000 + SPREAD, "number"),
        ("revenue", SPREAD * 10**5 + 10**8, "number"),
        ("StoreNumber", N % 12, "category"),
        ("education_num", N % 12, "number"),
        ("area", SPREAD, "number"),
        ("uric_acid", SPREAD, "number"),
        ("amountpaid", SPREAD, "number"),
    ],
)
def test_the_cells_decide_where_the_name_does_not(read, name, values, kind):
    format = read({name: values}).formats.get(name)
    assert (format and format.kind) == kind


@pytest.mark.parametrize(("name", "rows_each"), [("ref", 4), ("subject", 30)])
def test_a_few_changes_of_class_do_not_hide_an_identifier(read, name, rows_each):
    group = N // rows_each
    churn = np.where((group % 2 == 0) ^ (N % 17 == 0), "Yes", "No")
    data = read({name: [f"R{n}" for n in group], "Churn": churn}, target="Churn")
    assert (list(data.features), list(data.shared_ids)) == (["x"], [name])


def test_a_target_copy_is_detected_with_missing_values_or_one_hot(read):
    assert list(read({"churned": np.where(N % 4, CHURN, "")}).features) == ["x"]
    three = {"Churn": np.take(["a", "b", "c"], N % 3), "is_a": N % 3 == 0}
    assert list(read(three, target="Churn").features) == ["is_a", "x"]
    assert list(read({**three, "is_b": N % 3 == 1}, target="Churn").features) == ["x"]


def test_drop_and_keep_override_and_a_dropped_identifier_still_groups_rows(read):
    columns = {"patient_id": N // 4, "id": SPREAD, "when": "01/02/2024", "age": N % 50}
    data = read(columns, drop=["Patient ID", "when", "age"], keep=["ID"])
    assert (list(data.features), list(data.shared_ids)) == (["id", "x"], ["patient_id"])
    assert "Dropped: patient_id, when, age" in data.choices
    with pytest.raises(MarsError, match=r"day or the month.*drop='when'"):
        read(columns)
    with pytest.raises(MarsError, match="in both drop and keep"):
        read(columns, drop=["age"], keep=["age"])


def test_a_target_copy_is_excluded_or_raises(read):
    again = (CHURN == "Yes") * 1
    data = read({"Churn Value": again})
    assert list(data.features) == ["x"]
    assert data.choices[-1].startswith("The target under another name")
    with pytest.raises(MarsError, match=r"drop='left'.*keep='left'"):
        read({"left": again})
    assert list(read({"left": again}, keep=["left"]).features) == ["left", "x"]


@pytest.mark.parametrize(
    "values",
    [np.where(CHURN == "Yes", X + 9, X), np.where(CHURN == "Yes", X, np.nan)],
    ids=["by its value", "by its missing values"],
)
def test_a_leaking_feature_is_reported(read, values):
    assert read({"refund": values}).choices[-1].startswith("Caution: refund alone")


def test_a_file_sorted_by_class_raises_no_caution(read):
    assert "Caution" not in str(
        read({"flat": N % 2, "Churn": np.sort(CHURN)}, target="Churn").choices
    )


@pytest.mark.parametrize(
    ("dates", "pattern"),
    [
        *((DAYS, x) for x in ("%y-%m-%d", "%d-%m-%y", "%y.%m.%d", "%m/%d/%y", "%y/%m/%d %H:%M")),
        *((DAYS, x) for x in ("%d%m%Y", "%d%m%y", "%y%m%d", "%Y%m%d")),
        *((MONTHS, x) for x in ("%m.%Y", "%m/%Y", "%m%Y", "%Y%m", "%Y.%m")),
    ],
)
def test_short_dates_are_in_the_order_of_time(read, dates, pattern):
    times = read(
        {"day": dates.strftime(pattern)}, split_columns=["day"], by_time=True
    ).split_columns["day"]
    assert times.rank().tolist() == pd.Series(dates).rank().tolist()


@pytest.mark.parametrize("pattern", ["%y-%m-%d", "%y.%m.%d", "%m.%y", "%d.%m", "%Y.%-m", "%W.%Y"])
def test_short_dates_with_an_ambiguous_order_raise(read, pattern):
    with pytest.raises(MarsError, match="YYYY-MM-DD"):
        read({"day": MONTHS.strftime(pattern)}, split_columns=["day"], by_time=True)


@pytest.mark.parametrize(
    ("values", "numbers"),
    [("3.940 766", [3940, 766]), ("3.947 1766", [3.947, 1766]), ("3.947 0.5", [3.947, 0.5])],
)
def test_a_point_marks_thousands_where_the_other_cells_show_it(write, values, numbers):
    text = "price;label\n" + "{};a\n{};b\n".format(*values.split())
    assert read_dataset(write(text)).features["price"].tolist() == numbers


def test_an_ambiguous_decimal_point_raises(write):
    with pytest.raises(MarsError, match=r'"3\.947" may be for decimals or thousands'):
        read_dataset(write("price;label\n3.947;a\n766;b\n"))


def test_na_among_named_classes_is_the_user_s_choice(read):
    regions = {"Churn": np.take(["EMEA", "APAC", "NA"], N % 3)}
    with pytest.raises(MarsError, match=r"na_is_class=True.*na_is_class=False"):
        read(regions, target="Churn")
    assert len(read(regions, target="Churn", na_is_class=True).labels.categories) == 3
    assert len(read(regions, target="Churn", na_is_class=False).labels) == 160
    assert len(read({"Churn": np.take(["Yes", "No", "NA"], N % 3)}, target="Churn").labels) == 160


def test_a_test_file_keeps_its_ids_and_its_yes_and_no_are_matched(read, write):
    train = read({"slip": SPREAD, "smoker": np.take(["Yes", "No"], N % 2)}, id_column="slip")
    file = write("slip,smoker,x,Churn\n70,Y,1,Yes\n30,N,ask,No\n")
    test = read_test_file(file, train, id_column="slip")
    assert (test.ids.tolist(), test.features["smoker"].tolist()) == ([70, 30], ["Yes", "No"])
    assert "Not a number in x" in test.choices[-1]


@pytest.mark.parametrize(("row", "column"), [("M,1", "sex"), ("male,tall", "x")])
def test_a_test_file_with_mostly_unseen_values_raises(read, write, row, column):
    train = read({"sex": np.take(["male", "female"], N % 2)})
    with pytest.raises(MarsError, match=f"Use one format, or pass drop='{column}'"):
        read_test_file(write("sex,x,Churn\n" + f"{row},Yes\n" * 3), train)
