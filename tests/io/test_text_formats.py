"""Encodings and the formats of other tools."""

import pandas as pd
import pytest

import mars_mlflow as mars
from mars_mlflow.io.formats.files import read_table
from tests.io.cohorts import IDS, LABELS, TRUTH, WIDE, assert_expected_cohort, to_text_labels


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("gbk", "这个零件的表面有一条裂纹"),
        ("euc-kr", "이 부품의 표면에 균열이 있습니다"),
        ("cp1250", "povrch této součásti je příliš poškozený"),
        ("cp1251", "на поверхности детали есть трещина"),
        ("cp874", "ชิ้นส่วนนี้มีรอยแตกที่พื้นผิว"),
        ("cp1252", "la pièce est fêlée à côté du repère"),
    ],
)
def test_a_legacy_encoding_is_guessed_and_shown(encoding, text, write):
    table = read_table(write(WIDE.assign(note=text).to_csv(index=False).encode(encoding)))
    assert set(table.frame["note"]) == {text}
    assert "Guessed the encoding" in table.notes[0]


@pytest.mark.parametrize(
    ("encoding", "word"),
    [
        *(("cp1252", x) for x in ("Forêt", "modèle", "daño", "não", "grøn", "dårlig", "Größe")),
        *(("cp1250", "předpověď"), ("cp1251", "трещина"), ("gbk", "随机森林")),
        *(("euc-kr", "아니오"), ("shift_jis", "ラベル")),
    ],
)
def test_one_word_is_enough_to_guess_by(encoding, word, write):
    path = write(WIDE.rename(columns={"rf": word}).to_csv(index=False).encode(encoding))
    assert mars.compare_table(path).names == (word, "svm")
    assert "Guessed" not in " ".join(mars.compare_table(path, encoding=encoding).notes)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8"])
def test_detection_reaches_the_first_non_ascii_byte_and_allows_a_split_character(encoding, write):
    for lead in "", "x":  # One of the two offsets splits a UTF-8 "é".
        rows = ["word,n\n", "plain,1\n" * 30_000, f"fêlé{lead},1\n", "éléphantééééé,2\n" * 10_000]
        cells = read_table(write("".join(rows).encode(encoding))).frame["word"]
        assert cells[30_000] == f"fêlé{lead}"


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_utf_16_needs_a_byte_order_mark_or_its_name(encoding, write):
    text = WIDE.to_csv(index=False)
    assert_expected_cohort(mars.compare_table(write(f"\ufeff{text}".encode(encoding))))
    path = write(text.encode(encoding))
    with pytest.raises(mars.MarsError, match="without a byte order mark") as exc_info:
        mars.compare_table(path)
    assert_expected_cohort(mars.compare_table(path, **exc_info.value.fixes[0].options))


def test_a_wrong_guess_never_splits_a_class_across_files(write):
    """Nothing tells the Slovene "več" from a Western "veè" but the other table."""
    truth = pd.DataFrame({"id": IDS, "label": to_text_labels(TRUTH, "other", "več")})
    files = [
        write(
            pd.DataFrame({"id": IDS, "pred": to_text_labels(y, "other", "več")})
            .to_csv()
            .encode("cp1250"),
            x,
        )
        for x, y in LABELS.items()
    ]
    with pytest.raises(mars.MarsError, match=r"^rf was read as cp1252.*veè.*več") as exc_info:
        mars.compare_table(files, truth=truth)
    options = exc_info.value.fixes[0].options
    assert_expected_cohort(mars.compare_table(files, truth=truth, **options))
    with pytest.raises(mars.MarsError, match=r"^key.csv was read as cp1250.*as utf-8"):
        mars.compare_table(files, truth=write(truth.to_csv().encode(), "key.csv"), **options)


@pytest.mark.parametrize("encoding", ["utf8", "klingon"])
def test_a_wrong_encoding_raises_with_a_fix(encoding, write):
    with pytest.raises(mars.MarsError, match="encoding=NAME"):
        read_table(write("größe,y\n1,0\n".encode("cp1252")), encoding=encoding)


ARFF = """\
% Parts, weighed, and sorted
@RELATION parts
@attribute 'net weight' numeric
@attribute made date "yyyy-MM-dd"
@attribute class {sound,'not sound'}
@data
"""


@pytest.mark.parametrize(
    "rows",
    [
        "1.5,2024-01-02,'not sound'\n% a remark\n0,2024-01-03,sound\n",
        "{0 1.5,1 2024-01-02,2 'not sound'}\n{1 2024-01-03}\n",
    ],
    ids=["dense", "sparse"],
)
def test_arff(rows, write):
    frame = read_table(write((ARFF + rows).replace("\n", "\r\n"), "parts.arff")).frame
    assert frame.to_dict("list") == {
        "net weight": [1.5, 0],
        "made": ["2024-01-02", "2024-01-03"],
        "class": ["not sound", "sound"],
    }


def test_an_invalid_arff_file_raises_with_its_line(write):
    with pytest.raises(mars.MarsError, match=r"ARFF.*line 7"):
        read_table(write(ARFF + "1.5,2024-01-02,broken\n", "parts.arff"))


@pytest.mark.parametrize(("roles", "target"), [("class\t", "state"), ("\t", None)])
def test_oranges_rows_of_types_and_roles_are_no_data(roles, target, write):
    table = read_table(write(f"state\tweight\nd\tc\n{roles}\nsound\t1.5\nbent\t2\n", "parts.tab"))
    assert pd.Series(table.frame["state"]).tolist() == ["sound", "bent"]
    assert table.marked_target == target
