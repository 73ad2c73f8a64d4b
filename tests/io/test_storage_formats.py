"""Directories of parts, NumPy arrays, Inspect logs, binary files and the row size limit."""

import io
import json
import pickle
import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import mars_mlflow as mars
from mars_mlflow.errors import MarsError
from mars_mlflow.io.formats import delimited
from mars_mlflow.io.formats.files import read_table

Y_TRUE = [1, 1, 1, 1, 0, 0, 0, 0]
Y_PRED = {"tree": [1, 1, 1, 0, 0, 1, 0, 0], "net": [0, 0, 1, 1, 0, 0, 0, 0]}
WRITERS = {
    ".csv": lambda frame, path: frame.to_csv(path, index=False),
    ".csv.gz": lambda frame, path: frame.to_csv(path, index=False),
    ".json": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    ".snappy.parquet": lambda frame, path: frame.to_parquet(path, index=False),
    "": lambda frame, path: frame.to_parquet(path, index=False),
}


def count_exclusive_positives(paths, **options):
    return mars.compare_table(list(paths), **options).summary["shinethrough_count"].to_dict()


@pytest.mark.parametrize("suffix", WRITERS)
def test_a_directory_of_parts_is_one_table(tmp_path, suffix):
    for name, y_pred in Y_PRED.items():
        (directory := tmp_path / f"{name}_v1.2").mkdir()
        (directory / ".part-0.crc").write_bytes(b"crc\0\0")
        frame = pd.DataFrame({"id": range(8), "label": Y_TRUE, "prediction": y_pred})
        for index, part in enumerate([frame[:1], frame[1:1], frame[1:5], frame[5:]]):
            WRITERS[suffix](part, directory / f"part-{index:05}-9f3a-c000{suffix}")
        assert len(read_table(directory).frame) == 8
    assert count_exclusive_positives(tmp_path.iterdir()) == {"tree_v1.2": 2, "net_v1.2": 1}


@pytest.mark.parametrize("suffix", [".csv", ".snappy.parquet"])
def test_a_partition_directory_is_a_column(tmp_path, suffix):
    for name, y_pred in Y_PRED.items():
        (directory := tmp_path / f"classifier={name}").mkdir()
        frame = pd.DataFrame({"id": range(8), "true_label": Y_TRUE, "pred_label": y_pred})
        WRITERS[suffix](frame, directory / f"part-0{suffix}")
    assert count_exclusive_positives([tmp_path]) == {"tree": 2, "net": 1}


def test_parts_without_a_header_keep_every_row_in_numeric_order(tmp_path):
    for index in (2, 10):
        (tmp_path / f"part-{index}.csv").write_text(f"1,0\n{index},1")
    assert read_table(tmp_path).frame.iloc[:, 0].astype(int).tolist() == [1, 2, 1, 10]


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"train.csv": "x,y\n1,0\n", "test.csv": "x,y\n2,1\n"}, "not numbered parts"),
        ({"part-0.csv": "x,y\n1,0\n3,1\n", "part-1.csv": "y,x\n1,2\n"}, "part-1.csv does not"),
        ({"model_0.csv": "x,y\n1,0\n", "model_1.csv": "x,y\n1,1\n"}, "not numbered parts"),
        ({"rf_seed1.csv": "x,y\n1,0\n", "rf_seed2.csv": "x,y\n1,1\n"}, "not numbered parts"),
        ({"part-0.csv": "x,y\n1,0\n", "part-1.parquet": ""}, "part-1.parquet has 0 bytes"),
        ({"part-0.csv": "x,y\n1,0\n", "_delta_log": ""}, "Delta table"),
        ({"part-0.csv": "x,y\n1,0\n", "_temporary": ""}, "unfinished job"),
    ],
)
def test_a_directory_that_is_not_one_complete_table_raises(tmp_path, files, expected):
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    with pytest.raises(MarsError, match=expected):
        read_table(tmp_path)


@pytest.mark.parametrize(
    "convert",
    [
        lambda labels: np.array(labels, ">i4"),
        lambda labels: np.array(labels, bool)[:, None],
        lambda labels: np.array(["no", "yes"], "S")[labels],
        lambda labels: np.array([0.25, 0.75], np.float16)[labels],
        lambda labels: np.array([[0.8, 0.2], [0.3, 0.7]])[labels],
    ],
    ids=["big-endian", "column", "bytes", "probability", "predict_proba"],
)
def test_npy_arrays_are_joined_by_position(tmp_path, convert):
    for name, y_pred in Y_PRED.items():
        np.save(tmp_path / name, convert(y_pred))
    y_true = convert(Y_TRUE)
    np.save(tmp_path / "y_test", Y_TRUE if y_true.dtype.kind == "f" else y_true)
    paths = [tmp_path / f"{name}.npy" for name in Y_PRED]
    assert count_exclusive_positives(paths, truth=tmp_path / "y_test.npy") == {"tree": 2, "net": 1}


@pytest.mark.parametrize(
    "classes", [(1, 2), (-1, 1), ("no", "yes"), (1, 2, 3), (2, 9, 10), ("Zebra", "ant", "cat")]
)
def test_npy_probabilities_are_in_the_order_of_the_sorted_classes(tmp_path, classes):
    codes = np.arange(12) % len(classes)
    probabilities = 0.1 + np.eye(len(classes))[codes] * (1 - 0.1 * len(classes))
    np.save(tmp_path / "y_test", np.array(classes)[codes])
    np.save(tmp_path / "a", probabilities)
    np.save(tmp_path / "b", np.vstack([probabilities[:9], np.roll(probabilities[9:], 1, axis=1)]))
    result = mars.compare_table(
        [tmp_path / "a.npy", tmp_path / "b.npy"], truth=tmp_path / "y_test.npy"
    )
    assert result.summary["accuracy"].to_dict() == {"a": 1, "b": 0.75}


def test_npy_probabilities_in_another_class_order_raise(tmp_path):
    codes = np.arange(40) % 2
    np.save(tmp_path / "y_test", np.array(["valid", "fraud"])[codes])
    np.save(tmp_path / "a", np.array([[0.8, 0.2], [0.3, 0.7]])[codes])
    with pytest.raises(MarsError, match='sorted class order: "fraud", "valid"'):
        mars.compare_table(tmp_path / "a.npy", truth=tmp_path / "y_test.npy")


def test_npy_labels_are_compared_with_one_hot_true_labels(tmp_path):
    np.save(tmp_path / "y_test", np.eye(3)[[0, 1, 2, 2]])
    np.save(tmp_path / "a", [0, 1, 2, 2])
    np.save(tmp_path / "b", [0, 1, 2, 0])
    result = mars.compare_table(
        [tmp_path / "a.npy", tmp_path / "b.npy"], truth=tmp_path / "y_test.npy"
    )
    assert result.summary["accuracy"].to_dict() == {"a": 1, "b": 0.75}


def test_an_object_array_is_never_unpickled(tmp_path, monkeypatch):
    np.save(tmp_path / "labels", np.array(["a", None], object))
    monkeypatch.setattr(pickle, "load", lambda *_, **__: pytest.fail("unpickled"))
    with pytest.raises(MarsError, match="dtype object"):
        read_table(tmp_path / "labels.npy")


def write_inspect_log(path, y_pred, *, status="success", grades="IC"):
    samples = [
        {
            "id": index,
            "epoch": 1,
            "target": ["no", "yes"][true],
            "scores": {"match": {"value": grades[true == pred], "answer": ["no", "yes"][pred]}},
        }
        for index, (true, pred) in enumerate(zip(Y_TRUE, y_pred, strict=True))
    ]
    path.write_text(json.dumps({"status": status, "eval": {}, "samples": samples}, indent=2))
    return path


def test_inspect_logs_are_read_as_predictions(tmp_path):
    paths = [write_inspect_log(tmp_path / f"{name}.json", x) for name, x in Y_PRED.items()]
    assert count_exclusive_positives(paths) == {"tree": 2, "net": 1}


@pytest.mark.parametrize("options", [{"status": "error"}, {"grades": (0.1, 0.9)}])
def test_unsupported_inspect_logs_raise_with_their_name(tmp_path, options):
    with pytest.raises(MarsError, match="Inspect log"):
        read_table(write_inspect_log(tmp_path / "log.json", Y_TRUE, **options))


@pytest.mark.parametrize("image_format", ["PNG", "JPEG", "GIF", "PDF"])
def test_an_image_or_pdf_is_named(tmp_path, image_format):
    Image.effect_noise((64, 64), 50).save(tmp_path / "table.csv", image_format)
    with pytest.raises(MarsError, match=f"(?i)not text.*{image_format}") as raised:
        read_table(tmp_path / "table.csv")
    assert not raised.value.fixes


def test_other_binary_files_are_named(tmp_path):
    frame, workbook = pd.DataFrame({"label": Y_TRUE}), io.BytesIO()
    frame.to_excel(workbook)
    with closing(sqlite3.connect(":memory:")) as database:
        frame.to_sql("labels", database)
        contents = {"SQLite": database.serialize(), "ZIP": workbook.getvalue()}
    contents |= {"pickle": pickle.dumps(frame), "unknown format": bytes(range(7, 200))}
    for expected, content in contents.items():
        (tmp_path / "table").write_bytes(content)
        with pytest.raises(MarsError, match=f"not text: it is [^.]*{expected}"):
            read_table(tmp_path / "table")


@pytest.mark.parametrize("column_name", ["BMI", "ID3", "MZ", "GIF89a"])
def test_text_that_starts_like_a_signature_is_text(tmp_path, column_name):
    (tmp_path / "table.csv").write_text(f"{column_name},label\n1,0\n2,1\n")
    assert list(read_table(tmp_path / "table.csv").frame) == [column_name, "label"]


@pytest.mark.parametrize("excess_bytes", [0, 1, 2**23])
def test_the_row_limit_is_exact(tmp_path, monkeypatch, excess_bytes):
    monkeypatch.setattr(delimited, "_MAX_ROW_BYTES", 2**21)
    text = "x" * (2**21 - 4 + excess_bytes)
    (path := tmp_path / "table.csv").write_text(f"id,text,label\n1,a,0\n2,b,1\n3,{text},1\n4,c,0\n")
    if excess_bytes:
        with pytest.raises(MarsError, match="longer than the limit of 2 MiB"):
            read_table(path)
    else:
        assert read_table(path).frame["text"][2] == text


@pytest.mark.parametrize(
    ("name", "save", "description"),
    [
        ("a.npz", lambda path: np.savez(path, y=[0, 1]), "NumPy .npz"),
        ("a.npz", lambda path: np.savez_compressed(path, y=[0, 1]), "NumPy .npz"),
        ("a.feather", pd.DataFrame({"y": [0, 1]}).to_feather, "a Feather"),
    ],
)
def test_an_unsupported_array_format_is_named(tmp_path, name, save, description):
    save(tmp_path / name)
    with pytest.raises(MarsError, match=description):
        read_table(tmp_path / name)


def test_npy_scores_are_compared_with_two_one_hot_columns(tmp_path):
    np.save(tmp_path / "y_test", np.eye(2)[[0, 1, 1, 0]])
    np.save(tmp_path / "a", [0.1, 0.9, 0.8, 0.2])
    np.save(tmp_path / "b", [0.1, 0.9, 0.3, 0.2])
    result = mars.compare_table(
        [tmp_path / "a.npy", tmp_path / "b.npy"], truth=tmp_path / "y_test.npy"
    )
    assert result.summary["true_positives"].to_dict() == {"a": 2, "b": 1}


@pytest.mark.parametrize("classes", [["0", "1", "2"], ["dog", "cat", "ant"]])
def test_score_column_with_three_one_hot_classes(tmp_path, classes):
    one_hot = pd.DataFrame(np.eye(3, dtype=int)[[0, 1, 2, 2]], columns=classes)
    truth, paths = one_hot.assign(id=list("wxyz")), [tmp_path / "a.csv", tmp_path / "b.csv"]
    for path in paths:
        (one_hot * 0.7 + 0.1).assign(id=truth["id"]).to_csv(path, index=False)
    result = mars.compare_table(paths, truth=truth, score_column=classes[0])
    assert result.summary["accuracy"].tolist() == [1, 1]
    with pytest.raises(MarsError, match=f'those that do are "{classes[0]}"'):
        mars.compare_table(paths, truth=truth, score_column="risk")

    for path in paths:
        truth[["id"]].assign(risk=[0.1, 0.9, 0.3, 0.2]).to_csv(path, index=False)
    with pytest.raises(MarsError, match="a column for each class"):
        mars.compare_table(paths, truth=truth, score_column="risk")
