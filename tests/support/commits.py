"""Counts this thread's commits, and breaks one of them."""

import threading
from contextlib import contextmanager, suppress

import pytest
from django.db.backends.base.base import BaseDatabaseWrapper

from agents_app.runtime.engine.commits import fast_path

COMMIT = BaseDatabaseWrapper.commit


class Crash(BaseException):
    """Nothing in the runtime catches it, so as after a kill, nothing more is written."""


def break_commit(database, error, *, landed):
    """Call it in place of `commit`. The error comes just after the commit has landed, or instead of it."""
    hooks, database.run_on_commit = database.run_on_commit, []
    if landed and hooks and getattr(hooks[0][1], "func", None) is fast_path._commit:
        # The fast path sends everything from its first callback.
        def land():
            with suppress(fast_path.Missed):
                hooks[0][1]()
            raise error

        database.run_on_commit.append((set(), land, False))
        return COMMIT(database)
    COMMIT(database) if landed else database.rollback()
    raise error


@contextmanager
def commits(crash_at=None, *, committed=False):
    count = [0]

    def commit(self):
        mine = threading.current_thread() is threading.main_thread()
        count[0] += mine
        return break_commit(self, Crash(), landed=committed) if mine and count[0] == crash_at else COMMIT(self)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(BaseDatabaseWrapper, "commit", commit)
        yield count
