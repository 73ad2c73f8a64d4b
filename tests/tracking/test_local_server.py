import socket

import pytest

from mars_mlflow.errors import MarsError
from mars_mlflow.tracking.ui.local_server import HOST, reserve_port


def test_two_uis_that_start_together_get_different_ports():
    with reserve_port(None) as first, reserve_port(None) as second:
        assert first != second


def test_a_reserved_port_is_unavailable_to_another_ui_but_open_to_its_own_server():
    with reserve_port(0) as port:
        with pytest.raises(MarsError, match=f"Port {port} is taken"), reserve_port(port):
            pass
        socket.create_server((HOST, port)).close()
