import pytest

pytest.importorskip("streamlit")

import streamlit as st

from mars_mlflow.errors import MarsError
from mars_mlflow.web.private_api import configure_streamlit


def test_configure_streamlit_sets_the_options():
    for megabytes in 7, 200:
        configure_streamlit({"server.maxUploadSize": megabytes, "browser.gatherUsageStats": False})
        assert st.get_option("server.maxUploadSize") == megabytes


def test_a_missing_private_api_raises_an_error_that_names_a_version(monkeypatch):
    monkeypatch.delattr("streamlit.web.bootstrap.load_config_options")
    with pytest.raises(MarsError, match=r'pip install "streamlit==1\.69'):
        configure_streamlit({"browser.gatherUsageStats": False})
