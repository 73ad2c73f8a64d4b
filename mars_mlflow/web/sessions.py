"""Browser sessions: a cookie restores the form states and the job after a reload."""

import os
import secrets
import threading
import time
from dataclasses import dataclass, field
from datetime import date
from urllib.parse import urlsplit

from starlette.datastructures import MutableHeaders
from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from starlette.websockets import WebSocketClose

from mars_mlflow.web.form_state import FormState
from mars_mlflow.web.pool import JobHandle

SESSION_COOKIE = "mars_visitor"
SESSION_TTL_MINUTES = 60
"""Counted from when the last tab closes. Longer than the job timeout."""


def _generate_experiment_name() -> str:
    """Return a unique name, which isolates sessions: runs are reused only within an experiment."""
    prefix = os.environ.get("MLFLOW_EXPERIMENT_NAME") or "web"
    return f"{prefix}/{date.today()}-{secrets.token_hex(6)}"


@dataclass(eq=False)
class Session:
    """The state of one browser. Its tabs share one job, so that reloading cannot fill the queue."""

    experiment: str = field(default_factory=_generate_experiment_name)
    job: JobHandle | None = None
    form_states: dict[str, FormState] = field(default_factory=dict)
    """The states of the most recently used tab, by form name."""
    form: str | None = None
    last_seen: float = field(default_factory=time.monotonic)

    @property
    def is_idle(self) -> bool:
        return self.job is None or self.job.result is not None


class SessionStore:
    def __init__(self) -> None:
        self._by_token: dict[str, Session] = {}
        self._lock = threading.Lock()

    def get_session(self, token: str | None, current_session: Session | None = None) -> Session:
        """Return the session of `token`, falling back to the open tab's, then to a new one."""
        now = time.monotonic()
        session = current_session or Session()
        with self._lock:
            unexpired = {
                t: x
                for t, x in self._by_token.items()
                if now - x.last_seen < 60 * SESSION_TTL_MINUTES
            }
            self._by_token = unexpired
            if token:
                session = unexpired.setdefault(token, session)
            session.last_seen = now
        return session


def add_session_cookie(app: ASGIApp) -> ASGIApp:
    """Set a session token in an HttpOnly cookie, and reject cross-origin WebSocket connections.

    A browser sends the cookie from any port of this host. Streamlit's own origin check accepts
    other ports, and queries external hosts for this machine's address.
    """

    async def handle_request(scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_cookie(message: Message) -> None:
            if message["type"] == "http.response.start":
                cookie = (
                    f"{SESSION_COOKIE}={secrets.token_urlsafe()}; Path=/; HttpOnly; SameSite=Lax"
                )
                MutableHeaders(scope=message).append("Set-Cookie", cookie)
            await send(message)

        if scope["type"] == "websocket" and _is_cross_origin(HTTPConnection(scope)):
            await WebSocketClose()(scope, receive, send)
        elif scope.get("path") == "/" and SESSION_COOKIE not in HTTPConnection(scope).cookies:
            await app(scope, receive, send_with_cookie)
        else:
            await app(scope, receive, send)

    return handle_request


def _is_cross_origin(connection: HTTPConnection) -> bool:
    origin = connection.headers.get("origin")
    return origin is not None and urlsplit(origin).netloc != connection.headers.get("host")
