import pytest

pytest.importorskip("streamlit")

from mars_mlflow.web.sessions import SESSION_TTL_MINUTES, SessionStore


def test_only_the_same_token_restores_a_session():
    sessions = SessionStore()
    first = sessions.get_session("one")
    assert sessions.get_session("one") is first
    assert sessions.get_session("two") is not first
    assert sessions.get_session(None) is not sessions.get_session(None)


def test_a_session_expires_unless_its_tab_is_open():
    sessions = SessionStore()
    closed, active = sessions.get_session("one"), sessions.get_session("two")
    for session in closed, active:
        session.last_seen -= 60 * SESSION_TTL_MINUTES
    assert sessions.get_session("one") is not closed
    assert sessions.get_session("two", active) is active
