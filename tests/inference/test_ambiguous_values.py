"""In a text file, `007` may be a number and `NA` a missing value. The model's types decide."""

import numpy as np
import pandas as pd
import pytest
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, VotingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from mars_mlflow.io.datasets.holdout import read_holdout
from mars_mlflow.runtime.inference import ambiguous_values
from mars_mlflow.runtime.inference.model_columns import IncompatibleModelError
from mars_mlflow.runtime.inference.predictor import Predictor

RANDOM = np.random.default_rng(0)
X = pd.DataFrame(
    {
        "shop code": RANDOM.choice(["007", "7", "12"], 300),
        "region": RANDOM.choice(["NA", "EU", "None"], 300),
        "size": RANDOM.integers(0, 9, 300),
    }
)
CODES = ["shop code", "region"]
Y = ((X["shop code"] == "007") | (X.region == "NA")).astype(int)


def predict_csv(model, directory, rows=X):
    rows.assign(y=Y).iloc[:, ::-1].to_csv(directory / "rows.csv", index=False)
    holdout = read_holdout(directory / "rows.csv", target="y")
    return Predictor(model).predict_batches([(holdout.parsed, holdout.written)])


def make_encoded_pipeline():
    encoder = make_column_transformer((OneHotEncoder(handle_unknown="ignore"), CODES))
    return make_pipeline(encoder, LogisticRegression())


class OpaqueModel:
    def __init__(self, predict):
        self.predict = predict


@pytest.mark.parametrize(
    "model",
    [
        make_encoded_pipeline(),
        FixedThresholdClassifier(make_encoded_pipeline(), threshold=0.3),
        GridSearchCV(make_encoded_pipeline(), {"logisticregression__tol": [1e-4]}, cv=2),
        VotingClassifier([("only", make_encoded_pipeline())], voting="soft"),
        CalibratedClassifierCV(make_encoded_pipeline(), cv=2),
        HistGradientBoostingClassifier(max_iter=3, categorical_features=CODES),
    ],
    ids=lambda model: type(model).__name__,
)
def test_a_wrapped_encoder_receives_its_fitted_categories(model, tmp_path):
    expected = model.fit(X, Y).predict_proba(X)[:, 1]
    assert predict_csv(model, tmp_path).scores["1"] == pytest.approx(expected)


@pytest.mark.parametrize("library", ["lightgbm", "xgboost"])
def test_a_booster_receives_its_fitted_categories(library, tmp_path):
    module, typed = pytest.importorskip(library), X.astype(dict.fromkeys(CODES, "category"))
    if library == "lightgbm":
        model = module.LGBMClassifier(n_estimators=3, verbose=-1, n_jobs=1)
    else:
        model = module.XGBClassifier(n_estimators=3, enable_categorical=True, n_jobs=1)
    expected = model.fit(typed, Y).predict_proba(typed)[:, 1]
    assert predict_csv(model, tmp_path).scores["1"] == pytest.approx(expected)


def test_a_model_trained_through_read_csv_receives_numbers_and_missing_values(tmp_path):
    X.to_csv(tmp_path / "training.csv", index=False)
    training_rows = pd.read_csv(tmp_path / "training.csv")
    model = make_encoded_pipeline().fit(training_rows, Y)
    assert predict_csv(model, tmp_path).scores["1"] == pytest.approx(
        model.predict_proba(training_rows)[:, 1]
    )


@pytest.mark.parametrize(
    ("column", "code", "other"),
    [("shop code", "007", "a number"), ("region", "NA", "a missing value")],
)
def test_an_untyped_model_is_rejected_if_parsing_changes_its_output(column, code, other, tmp_path):
    with pytest.raises(IncompatibleModelError, match=f'in "{column}" is text or {other}'):
        predict_csv(OpaqueModel(lambda rows: rows[column] == code), tmp_path)


def test_an_untyped_model_is_accepted_if_only_one_parsing_works(tmp_path):
    output = predict_csv(OpaqueModel(lambda rows: rows["shop code"] > 10), tmp_path)
    assert output.labels.tolist() == (X["shop code"] == "12").tolist()


def test_a_numeric_na_value_also_applies_to_text_columns(tmp_path):
    rows = X.replace("None", "EU").assign(size=["NA", *X["size"][1:]])
    output = predict_csv(OpaqueModel(lambda rows: rows.region.isna()), tmp_path, rows)
    assert output.labels.tolist() == (X.region == "NA").tolist()


@pytest.mark.parametrize(
    "predict",
    [
        lambda rows: (rows["shop code"] == "007") & (rows.region == "NA"),
        lambda rows: (rows["shop code"] == "007") & (rows.region == "NA") & (rows.month == 1),
        lambda rows: (rows["shop code"] == "007") & (rows.region == "NA") & (rows.month > 0),
        lambda rows: rows["shop code"] == "12",
        lambda rows: (rows.region == "NA") & (rows.month == "01") & (rows["size"] == 99),
    ],
    ids=["pair", "pair and number", "pair and rejected text", "no leading zero", "unsampled row"],
)
def test_an_untyped_model_is_rejected_if_any_mix_of_readings_differs(
    predict, tmp_path, monkeypatch
):
    monkeypatch.setattr(ambiguous_values, "_SAMPLE_SIZE", 30)
    rows = X.assign(month="01")
    rows.loc[299, ["region", "size"]] = "NA", 99
    with pytest.raises(IncompatibleModelError, match="which a text file does not record"):
        predict_csv(OpaqueModel(predict), tmp_path, rows)
