import gc
import sys

import pytest

from mars_mlflow.imports import import_without_gc


@pytest.fixture
def module_path(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    yield tmp_path / "imported_once.py"
    sys.modules.pop("imported_once", None)


def test_the_collector_is_disabled_only_during_the_import(module_path):
    module_path.write_text("import gc\nwas_enabled = gc.isenabled()")
    assert not import_without_gc("imported_once").was_enabled
    assert gc.isenabled()
    assert gc.get_freeze_count() == 0


def test_a_failed_import_enables_the_collector_again(module_path):
    module_path.write_text("1 / 0")
    with pytest.raises(ZeroDivisionError):
        import_without_gc("imported_once")
    assert gc.isenabled()


def test_objects_that_the_caller_froze_stay_frozen(module_path):
    module_path.write_text("")
    gc.freeze()
    try:
        import_without_gc("imported_once")
        assert gc.get_freeze_count() > 0
    finally:
        gc.unfreeze()
