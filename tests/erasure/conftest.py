import logging
import threading
from pathlib import Path

import pytest
from django.db import connection
from django.db.models import Sum

from agents_app.models import LedgerLine

MARKER = "zq7marker"


@pytest.fixture(autouse=True)
def storage(settings, tmp_path):
    settings.MEDIA_ROOT = tmp_path / "uploads"
    return lambda: sorted(path for path in Path(settings.MEDIA_ROOT).rglob("*") if path.is_file())


@pytest.fixture
def places(storage, transactional_db):
    """Every column of every table that holds the text, and "storage" if a file or its name does."""

    def find(text=MARKER):
        found, wanted = set(), text.encode()
        with connection.cursor() as cursor:
            for table in connection.introspection.table_names():
                cursor.execute(f"SELECT * FROM {connection.ops.quote_name(table)}")
                names = [f"{table.removeprefix('agents_app_')}.{column[0]}" for column in cursor.description]
                for row in cursor.fetchall():
                    found |= {name for name, value in zip(names, row, strict=True) if wanted in _bytes(value)}
        return found | {"storage" for path in storage() if wanted in path.read_bytes() + bytes(path)}

    return find


def _bytes(value):
    return bytes(value) if isinstance(value, bytes | memoryview) else str(value).encode()


def totals():
    lines = LedgerLine.objects.filter(level__in=["entry", "site"])
    return lines.aggregate(**{f"all_{name}": Sum(name) for name in ("runs", "requests", "input_tokens", "cost")})


@pytest.fixture
def complaints(caplog):
    """Waits for workers and tools, and returns what they logged as a warning or worse."""

    def read():
        for thread in threading.enumerate():
            if thread.name.startswith(("tool ", "worker")):
                thread.join()
        return [record.getMessage() for record in caplog.records if record.levelno >= logging.WARNING]

    return read
