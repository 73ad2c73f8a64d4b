import gzip

import pandas as pd
import pytest

from mars_mlflow.web.classifier_choices import load_classifier_titles, load_default_classifiers
from mars_mlflow.web.preview_worker import build_preview
from mars_mlflow.web.samples import build_sample_dataset
from mars_mlflow.web.tasks import PreviewTask
from mars_mlflow.web.uploads import Upload

TABLE = pd.DataFrame({"size": range(30), "kind": ["a", "b", "b"] * 10})
CSV = TABLE.to_csv(index=False).encode()


@pytest.fixture
def outline(tmp_path):
    def outline(upload, **options):
        return build_preview(PreviewTask(upload, is_dataset=True, **options), tmp_path)

    return outline


@pytest.mark.parametrize(
    "name", ["../up.csv", "/a/b.csv", "a\\b.csv", "C:b", "..", "", "数" * 999, "a.\0", "nul.csv"]
)
def test_an_upload_is_always_saved_in_a_new_subdirectory(tmp_path, name):
    path = Upload(name, CSV).save(tmp_path)
    assert path.resolve().parent.parent == tmp_path.resolve()
    assert path.read_bytes() == CSV
    assert set(path.name).isdisjoint("\\:")
    assert path.stem != "nul"


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("数据.v2.CSV.GZ", gzip.compress(CSV)),
        ("from.json.csv", CSV),
        ("table.parquet", TABLE.to_parquet()),
    ],
    ids=["compressed", "misleading", "parquet"],
)
def test_the_suffix_still_determines_the_format(outline, name, content):
    assert outline(Upload(name, content), target="kind").class_counts == {"a": 10, "b": 20}


def test_a_pickle_is_rejected_under_its_own_name(outline, tmp_path):
    TABLE.to_pickle(tmp_path / "table.pkl")
    upload_error = outline(Upload("table.pkl", (tmp_path / "table.pkl").read_bytes())).error
    assert upload_error.message.startswith("table.pkl: ")


def test_with_no_default_target_none_is_preselected(outline):
    assert outline(Upload("a.csv", TABLE[["kind", "size"]].to_csv().encode())).target is None


def test_the_sample_data_set_needs_no_choices(outline):
    assert outline(build_sample_dataset()).class_counts == {"benign": 357, "malignant": 212}


def test_the_sheets_are_listed_even_if_none_could_be_read(outline, tmp_path):
    TABLE.to_excel(tmp_path / "book.xlsx", sheet_name="sales")
    found = outline(Upload("book.xlsx", (tmp_path / "book.xlsx").read_bytes(), sheet="gone"))
    assert found.sheets == ["sales"]
    assert found.error.message.endswith("choose a sheet beside the file.")


def test_the_default_classifiers_come_first_under_their_titles():
    titles = load_classifier_titles()
    assert tuple(titles)[:5] == load_default_classifiers() == ("dt", "lr", "rf", "svm", "nb")
    assert titles["rf"] == "Random forest"
