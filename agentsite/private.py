"""Generated secrets, kept in files that only their owner can read."""

import os
import secrets
import tempfile
from contextlib import suppress
from pathlib import Path


def stored_secret(path: Path, size: int) -> str:
    if not path.exists():
        # Write a temporary file and hard-link it, so that processes that start together all get one complete value.
        descriptor, draft = tempfile.mkstemp(dir=path.parent)
        with os.fdopen(descriptor, "w") as file:
            file.write(secrets.token_hex(size))
        with suppress(FileExistsError):
            os.link(draft, path)
        os.unlink(draft)
    return path.read_text(encoding="utf-8").strip()
