"""Lends sessions to overlapping calls."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager


class SessionPool[Session]:
    """Starts with `first_session`, and calls `create_session` whenever all sessions are in use."""

    def __init__(self, first_session: Session, create_session: Callable[[], Session]) -> None:
        self._idle_sessions = [first_session]
        self._create_session = create_session

    @contextmanager
    def acquire_session(self) -> Iterator[Session]:
        """A session for the duration of a block. Any thread may call this."""
        try:
            session = self._idle_sessions.pop()
        except IndexError:
            session = self._create_session()
        try:
            yield session
        finally:
            self._idle_sessions.append(session)
