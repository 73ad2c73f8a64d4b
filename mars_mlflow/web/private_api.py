"""The only use of Streamlit's private API."""

from importlib import import_module
from typing import Any

import streamlit as st

from mars_mlflow.errors import MarsError


def configure_streamlit(options: dict[str, Any]) -> None:
    """Set Streamlit's options. Its public `App.run(config=)` cannot serve an existing socket.

    `options` disable outbound requests, so a failure to set them raises `MarsError`.
    """
    try:
        import_module("streamlit.web.bootstrap").load_config_options(options)
        is_set = all(st.get_option(name) == value for name, value in options.items())
    except ImportError, AttributeError, TypeError, RuntimeError:
        is_set = False
    if not is_set:
        raise MarsError(
            f"Streamlit {st.__version__} did not accept the page's settings. For a supported "
            'version, run: pip install "streamlit==1.69.*"'
        )
