from pathlib import Path

import pytest

from mars_mlflow.errors import MarsError
from mars_mlflow.io.atomic_write import MANIFEST_NAME, write_atomically


def write_files(directory, files, **options):
    with write_atomically(directory, **options) as empty:
        for name, text in files.items():
            (empty / name).write_text(text)


def read_files(directory):
    return {
        file.name: file.read_text() for file in directory.iterdir() if file.name != MANIFEST_NAME
    }


def test_generated_files_are_replaced_and_outdated_ones_removed_unless_changed(tmp_path):
    write_files(tmp_path, {"a": "1", "b": "1", "c": "1"})
    write_files(tmp_path, {"d": "1"})
    (tmp_path / "c").write_text("mine")
    write_files(tmp_path, {"a": "2"}, outdated=["a", "b", "c"])
    assert read_files(tmp_path) == {"a": "2", "c": "mine", "d": "1"}


def test_unrecorded_changed_and_input_files_are_preserved(tmp_path):
    write_files(tmp_path, {"changed": "1", "read": "1", "other": "1"})
    (tmp_path / "changed").write_text("mine")
    (tmp_path / "unrecorded").write_text("mine")
    before = read_files(tmp_path)
    with pytest.raises(MarsError, match=r"changed has been.*read is an input.*unrecorded is not"):
        write_files(
            tmp_path, dict.fromkeys(before, "2"), inputs=[tmp_path / ".." / tmp_path.name / "read"]
        )
    assert read_files(tmp_path) == before


def test_a_failure_while_writing_leaves_the_earlier_output(tmp_path):
    write_files(tmp_path, {"a": "1"})
    with pytest.raises(MarsError, match="Nothing in it was changed"):
        write_files(tmp_path, {"a": "2", "no/such/directory": "2"})
    assert read_files(tmp_path) == {"a": "1"}


def test_a_failure_while_moving_is_undone(tmp_path, monkeypatch):
    write_files(tmp_path, {"a": "1", "b": "1"})
    move = Path.replace

    def fail_on_the_new_b(source, target):
        if source.name == "b" and source.read_text() == "2":
            raise PermissionError("in use")
        return move(source, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", fail_on_the_new_b)
        with pytest.raises(MarsError, match="in use"):
            write_files(tmp_path, {"a": "2", "b": "2"})
    assert read_files(tmp_path) == {"a": "1", "b": "1"}
    write_files(tmp_path, {"a": "3", "b": "3"})
    assert read_files(tmp_path) == {"a": "3", "b": "3"}
