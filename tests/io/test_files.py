"""One table, saved in the ways that people and their tools save it."""

import bz2
import gzip
import lzma
import re
import subprocess
import sys
from contextlib import suppress
from io import StringIO

import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from mars_mlflow.errors import MarsError
from mars_mlflow.io.datasets.dataset import read_dataset
from mars_mlflow.io.formats import files
from mars_mlflow.io.layouts.sources import read_predictions

HEADER = "instance_id,classifier,pred_label,true_label,score\n"
ROWS = """\
1,Forêt,1,1,0.9
2,Forêt,0,1,0.25
3,Forêt,0,0,0.1
1,svm,0,1,-1.5
2,svm,1,1,2.0
3,svm,1,0,0.5
"""
CLEAN = HEADER + ROWS
FRAME = pd.read_csv(StringIO(CLEAN))


def format_lines(pattern, text=CLEAN):
    return "".join(pattern.format(line, n) + "\n" for n, line in enumerate(text.splitlines(), 1))


def assert_is_clean(source):
    read = read_predictions([source])
    assert read.names == ("Forêt", "svm")
    assert read.ids.tolist() == [1, 2, 3]
    assert read.classes == ("0", "1")
    assert read.y_true.tolist() == [1, 1, 0]
    assert read.y_pred.tolist() == [[1, 0, 0], [0, 1, 1]]
    assert [read.scores[name]["1"].tolist() for name in read.names] == [
        [0.9, 0.25, 0.1],
        [-1.5, 2.0, 0.5],
    ]


FORMS = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "aligned with spaces": format_lines("  {} ", CLEAN.replace(",", "   ")),
    "declared separator": "sep=;\n" + CLEAN.replace(",", ";"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "quoted decimal commas": re.sub(r"(-?\d)\.(\d+)", r'"\1,\2"', CLEAN),
    "BOM": CLEAN.encode("utf-8-sig"),
    "Windows-1252": f"# Résultats des modèles, deuxième série à vérifier\n{CLEAN}".encode("cp1252"),
    "UTF-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "decomposed accent": CLEAN.replace("ê", "e\u0302", 1),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "mixed line ends under a title": "Results\r\n" + CLEAN.replace("\n", "\r\n", 3).rstrip(),
    "header case": "Instance ID, CLASSIFIER ,Pred Label,TrueLabel,Score\n" + ROWS,
    "published header": "OBSERVATION_ID,CLASSIFIER_NAME,PREDICTED_CLASS,ACTUAL_CLASS,score\n"
    + ROWS,
    "column order": FRAME.iloc[:, ::-1].to_csv(index=False),
    "title": "Test results, second try\n\n" + CLEAN,
    "title in a sheet": "Results,,,,\nExported:,2024-01-14,,,\n,,,,\n" + CLEAN,
    "comments": "# made by eval.py\n" + CLEAN.replace("1,svm", "# next, svm\n1,svm"),
    "column groups": "Row,,Labels,,Extra\n" + CLEAN,
    "code fence": f"```csv\n{CLEAN}```\n",
    "footnote": CLEAN + "\nSource: the lab\n",
    "empty rows": CLEAN.replace("1,svm", "\n,,,,\n  \n , , , , \n1,svm") + "\n\n",
    "empty columns": format_lines(",{},,"),
    "trailing separator on rows": HEADER + format_lines("{},", ROWS),
    "trailing separator on the header": format_lines("{},", HEADER) + ROWS,
    "row names": HEADER + format_lines('"{1}",{0}', ROWS),
    "row names under an empty column name": '"",' + HEADER + format_lines('"{1}",{0}', ROWS),
    "padded": CLEAN.replace(",", " , "),
    "padded quotes": re.sub(r",([^,\n]+)", r', "\1"', CLEAN),
    "all quoted": FRAME.to_csv(index=False, quoting=1),
    "floats": FRAME.astype({"instance_id": float, "pred_label": float}).to_csv(index=False),
    "booleans": FRAME.astype({"pred_label": bool}).to_csv(index=False),
    "units row": HEADER + ",,0/1,0/1,(logit)\n" + ROWS,
    "totals row": CLEAN + "Total,,3,4,2.25\n",
    "short totals row": CLEAN + "Total,6\n",
    "subtotals": CLEAN.replace("1,svm", "Total,Forêt,1,2,1\n1,svm") + "Total,svm,2,2,1\n",
    "unnamed totals row": CLEAN + ",,3,4,2.25\n",
    "files stuck together": CLEAN.replace("1,svm", HEADER + "1,svm"),
    "repeated rows": CLEAN + ROWS,
}


@pytest.mark.parametrize("form", FORMS)
def test_text_forms_give_the_clean_result(form, write):
    assert_is_clean(write(FORMS[form]))


@pytest.mark.parametrize(
    ("suffix", "compress"),
    [
        (".gz", gzip.compress),
        (".bz2", bz2.compress),
        (".XZ", lzma.compress),
        (".zst", lambda content: pa.compress(content, "zstd", asbytes=True)),
    ],
)
def test_compressed_files(suffix, compress, write):
    assert_is_clean(write(compress(CLEAN.encode()), "results.csv" + suffix))


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("r.csv.zip", FRAME.to_csv),
        ("r.parquet", FRAME.set_index("instance_id").to_parquet),
        ("r.jsonl", lambda path: FRAME.to_json(path, orient="records", lines=True)),
        ("r.json", lambda path: FRAME.to_json(path, orient="records")),
        ("r.json", FRAME.to_json),
    ],
)
def test_other_formats(name, save, tmp_path):
    save(tmp_path / name)
    assert_is_clean(tmp_path / name)


def test_a_workbook_is_read_from_its_largest_sheet(tmp_path):
    with pd.ExcelWriter(path := tmp_path / "results.xlsx") as book:
        pd.DataFrame({"About": ["our test"]}).to_excel(book, sheet_name="Cover")
        FRAME.to_excel(book, sheet_name="Data", startrow=2, startcol=1, index=False)
        book.sheets["Data"]["A1"] = "Results"
    assert_is_clean(path)
    assert '"Data", and not "Cover"' in read_predictions([path]).notes[1]


def test_frames_are_read_like_files_and_left_unchanged():
    with_units = pd.read_csv(StringIO(FORMS["units row"]))
    for frame in (FRAME, FRAME.astype(object), FRAME.astype("category"), with_units):
        before = frame.copy()
        assert_is_clean(frame)
        pd.testing.assert_frame_equal(frame, before)


def test_a_decimal_column_may_change_format_after_the_sample(write):
    rows = "".join(f"{n},{n % 2},{n % 2},{n % 2}.{n}\n" for n in range(400))
    read = read_predictions([write(f"id,pred,truth,score\n{rows}400,1,1,#DIV/0!\n")])
    assert read.scores[read.names[0]]["1"][[1, 400]].tolist() == pytest.approx(
        [1.1, float("nan")], nan_ok=True
    )


def test_quoted_cells_may_hold_separators_and_line_breaks(write):
    table = files.read_table(write('text,label\n"a, b\nc",1\n"say ""hi""",0\n'))
    assert table.frame["text"].tolist() == ["a, b\nc", 'say "hi"']


def test_a_quote_in_a_tsv_file_may_be_just_a_character(write):
    texts = ["fine", '"Great, he said', "dull", 'a 12" record', "long"]
    path = write("text\tlabel\n" + "".join(f"{text}\t1\n" for text in texts))
    assert files.read_table(path).frame["text"].tolist() == texts


def test_a_category_called_all_or_total_is_not_a_totals_row(write):
    for column in (["1", "All", "2", "1"], ["part", "Total", "part", "Total"]):
        text = "scope,x,label\n" + "".join(f"{x},{n},{n % 2}\n" for n, x in enumerate(column))
        assert len(files.read_table(write(text)).frame) == 4


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("r.csv", "", "is empty"),
        ("r.csv", HEADER, "header but no rows"),
        ("r.csv", CLEAN + "4,svm,1", 'Line 8 has 3 cells.*"4,svm,1"'),
        ("r.csv", CLEAN + "1;knn;1;1;0.5", "Line 8 has 1 cells"),
        ("r.csv", CLEAN.replace("0.25", "0,25"), "Line 3 has 6 cells"),
        ("r.csv", CLEAN.replace("0.25", '"0.25'), "Line 3 opens a quote"),
        ("r.csv", CLEAN.replace("2,svm", '2,"svm'), "Line 6 opens a quote"),
        ("r.csv", CLEAN.replace("score", "pred_label"), 'columns are named "pred_label"'),
        ("r.csv", b"\x89PNG\r\n\x1a\n" + bytes(range(256)), "not text"),
        ("r.csv.gz", gzip.compress(CLEAN.encode())[:40], "damaged"),
        ("r.parquet", CLEAN, "damaged"),
        ("r.xlsx", CLEAN, "damaged"),
        ("r.jsonl", '{"a": 1}\n{"a": ', "damaged"),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_unreadable_files_raise_with_their_name(name, content, message, write):
    with pytest.raises(MarsError, match=f"^{name}: .*{message}"):
        read_predictions([write(content, name)])


def test_a_missing_file_and_an_empty_directory_raise(tmp_path):
    with pytest.raises(MarsError, match="no such file"):
        files.read_table(tmp_path / "absent.csv")
    with pytest.raises(MarsError, match="no data files"):
        files.read_table(tmp_path)


def test_limits(write, monkeypatch):
    with pytest.raises(MarsError, match="50,001 columns, and the limit"):
        files.read_table(write(("x," * 50_000 + "x\n") * 2))
    monkeypatch.setattr(files, "MAX_BYTES", 1_000)
    large = (CLEAN + ROWS * 20).encode()
    for path in (write(large), write(gzip.compress(large), "small.csv.gz")):
        with pytest.raises(MarsError, match="larger than the limit"):
            files.read_table(path)


def test_reading_imports_no_heavy_library(write):
    code = (
        "import sys, mars_mlflow.io.datasets.dataset, mars_mlflow.io.layouts.sources as p;"
        "p.read_predictions(sys.argv[1:]); print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", code, write(CLEAN)], text=True).split()
    assert not {"mlflow", "hydra", "sklearn", "scipy", "python_calamine"} & set(loaded)


FRAGMENTS = [
    *',;\t"\n\r #\0',
    "",
    "NA",
    "Total",
    "1e999",
    "1,234",
    "01/02/2024",
    "é",
    "x",
    "id",
    "'=",
]
EDITS = st.lists(
    st.tuples(st.integers(0, len(CLEAN)), st.integers(0, 25), st.sampled_from(FRAGMENTS)),
    max_size=4,
)


def apply_edits(form, edits):
    content = FORMS[form] if isinstance(FORMS[form], bytes) else FORMS[form].encode()
    for start, length, piece in edits:
        content = content[:start] + piece.encode() + content[start + length :]
    return content


@settings(max_examples=150, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    content=st.builds(apply_edits, st.sampled_from(list(FORMS)), EDITS)
    | st.lists(st.sampled_from(FRAGMENTS)).map("".join)
    | st.binary(),
    suffix=st.sampled_from([*[".csv"] * 8, ".jsonl", ".xlsx", ".parquet", ".gz", ".zip"]),
)
def test_any_file_gives_a_valid_table_or_a_mars_error(content, suffix, write):
    path = write(content, "any" + suffix)
    with suppress(MarsError):
        read = read_predictions([path])
        assert read.ids.is_unique
        assert read.y_pred.shape == (len(read.names), len(read.ids))
        assert min(read.y_true.min(), read.y_pred.min()) >= 0
    with suppress(MarsError):
        data = read_dataset(path)
        assert data.ids.is_unique
        assert len(data.features) == len(data.ids) == data.labels.notna().sum()
