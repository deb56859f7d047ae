"""Counts this thread's commits, and breaks one of them."""

import threading
from contextlib import contextmanager, suppress

import pytest
from django.db.backends.base.base import BaseDatabaseWrapper

from agents_app.models import Run
from agents_app.runtime.engine.commits import fast_path
from agents_app.runtime.infra.batched_sql import Writes

COMMIT = BaseDatabaseWrapper.commit


class Crash(BaseException):
    """Nothing in the runtime catches it, so as after a kill, nothing more is written."""


def _fast_commit(database):
    """The fast path sends everything from its transaction's first callback."""
    hooks = database.run_on_commit
    return hooks[0][1] if hooks and getattr(hooks[0][1], "func", None) is fast_path._commit else None


def rows_after_commit(database, model):
    """Call it in place of `commit`. Count the rows that there will be, although the fast path has sent none yet."""
    writes = send.args[0].writes if (send := _fast_commit(database)) else Writes()
    inserted, deleted = (sum(isinstance(row, model) for row in rows) for rows in (writes.inserted, writes.deleted))
    return model.objects.count() + inserted - deleted


def commit_number(database):
    """Call it in place of `commit`. Return the only run's count of commits, with this one."""
    return send.args[0].remembered.run.commits if (send := _fast_commit(database)) else Run.objects.get().commits


def without_preparing(queries):
    """Leave out what a connection sends only the first time that it is given a statement, and refused queries."""
    return [sql for sql in queries if sql and not sql.startswith(("PREPARE", "SELECT pg_backend_pid"))]


def break_commit(database, error, *, landed):
    """Call it in place of `commit`. The error comes just after the commit has landed, or instead of it."""
    send, database.run_on_commit = _fast_commit(database), []
    if landed and send:

        def land():
            with suppress(fast_path.Missed):
                send()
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
