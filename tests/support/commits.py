"""Counts this thread's commits, and crashes at one of them."""

import threading
from contextlib import contextmanager

import pytest
from django.db.backends.base.base import BaseDatabaseWrapper


class Crash(BaseException):
    """Nothing in the runtime catches it, so as after a kill, nothing more is written."""


@contextmanager
def commits(crash_at=None, *, committed=False):
    count, real = [0], BaseDatabaseWrapper.commit

    def commit(self):
        mine = threading.current_thread() is threading.main_thread()
        count[0] += mine
        if not mine or count[0] != crash_at:
            return real(self)
        real(self) if committed else self.rollback()
        self.run_on_commit = []
        raise Crash

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(BaseDatabaseWrapper, "commit", commit)
        yield count
