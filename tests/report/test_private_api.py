"""What we assume of Kaleido. test_images.py checks the flags of the browser that it starts."""

import inspect

import pytest
from choreographer.browsers import Chromium
from kaleido import Kaleido

from mars_mlflow.report.images.private_api import create_offline_kaleido


def test_kaleido_still_reloads_and_queues_a_tab_in_the_method_that_we_replace():
    method = inspect.getsource(Kaleido._return_kaleido_tab)
    assert "tab.reload()" in method
    assert "self.tabs_ready.put(tab)" in method
    assert "await self._return_kaleido_tab(tab)" in inspect.getsource(Kaleido)


@pytest.mark.parametrize("method", ["get_cli", "get_popen_args"])
def test_no_browser_is_started_once_a_method_that_we_extend_is_gone(method, monkeypatch):
    monkeypatch.delattr(Chromium, method)
    with pytest.raises(NotImplementedError):
        create_offline_kaleido()
