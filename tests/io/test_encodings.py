"""Reading text where chardetng-py is not installed, as on Python 3.15."""

import sys

import pytest

from mars_mlflow.errors import MarsError
from mars_mlflow.io.formats.files import read_table

TEXT = "id,label\n1,Forêt\n2,Café\n"


@pytest.fixture(autouse=True)
def remove_detector(monkeypatch):
    monkeypatch.setitem(sys.modules, "chardetng_py", None)


@pytest.mark.parametrize(
    ("encoding", "prefix"),
    [("utf-8", ""), ("utf-8", "\ufeff"), ("utf-16-le", "\ufeff"), ("utf-16-be", "\ufeff")],
)
def test_unicode_is_read_without_the_detector(tmp_path, encoding, prefix):
    (path := tmp_path / "table.csv").write_bytes((prefix + TEXT).encode(encoding))
    assert read_table(path).frame.to_dict("list") == {"id": ["1", "2"], "label": ["Forêt", "Café"]}


@pytest.mark.parametrize("padding", ["", "x", "xx"])
def test_a_character_may_span_the_end_of_the_sample(tmp_path, padding):
    (path := tmp_path / "table.csv").write_bytes(f"id,text\n1,é{padding}{'語' * 50_000}\n".encode())
    assert read_table(path).frame["text"][0].count("語") == 50_000


def test_a_legacy_encoding_must_be_named(tmp_path):
    (path := tmp_path / "table.csv").write_bytes(TEXT.encode("cp1252"))
    with pytest.raises(MarsError, match=r"chardetng-py.*Python 3\.14") as raised:
        read_table(path)
    assert [list(fix.options) for fix in raised.value.fixes] == [["encoding"]]
    assert list(read_table(path, encoding="cp1252").frame["label"]) == ["Forêt", "Café"]
