import os
import signal
import socket
import sys
from http.client import HTTPConnection
from urllib.parse import urlsplit

import psutil
import pytest


def send_handshake(site, **headers):
    """The status with which the page answers a browser's request to connect."""
    connection = HTTPConnection(urlsplit(site.address).netloc)
    upgrade = {
        "Connection": "Upgrade",
        "Upgrade": "websocket",
        "Sec-WebSocket-Version": "13",
        "Sec-WebSocket-Key": "A" * 22 + "==",
    }
    connection.request("GET", "/_stcore/stream", headers=upgrade | headers)
    status = connection.getresponse().status
    connection.close()
    return status


def test_it_listens_on_loopback_only(site):
    server = psutil.Process(site.process.pid)
    sockets = [x for process in (server, *server.children(True)) for x in process.net_connections()]
    assert {x.laddr.ip for x in sockets if x.status == "LISTEN"} == {"127.0.0.1"}


def test_other_origins_are_rejected_without_a_look_up_of_this_machines_address(site):
    assert send_handshake(site, Origin=site.address) == 101
    assert send_handshake(site, Origin="http://other.test") == 403
    assert send_handshake(site, Origin="http://other.test", Host="other.test") == 403
    assert send_handshake(site, Origin="http://127.0.0.1:1") == 403  # It would get the cookie.
    assert not site.outside_calls


def test_ctrl_c_while_it_starts_leaves_no_process(starting_site):
    starting_site.wait_for_line("Starting the MLflow UI")
    starting_site.stop(lambda pid: os.killpg(pid, signal.SIGINT))


def test_a_taken_port_is_named(workspace):
    pytest.importorskip("streamlit")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        message = workspace.run_failing("web", "--port", port)
    assert f"port {port}" in message
    assert "--port" in message


def test_a_taken_port_for_the_mlflow_ui_is_named_with_its_own_option(workspace):
    pytest.importorskip("streamlit")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        message = workspace.run_failing("web", "--port", 0, "--ui-port", port)
    assert f"Port {port} is taken" in message
    assert "--ui-port PORT" in message


def test_a_missing_extra_is_named_with_its_install_command(workspace, monkeypatch):
    monkeypatch.setitem(sys.modules, "streamlit", None)
    assert 'pip install ".[web]"' in workspace.run_failing("web")
