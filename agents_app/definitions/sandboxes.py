"""Builds the sandbox that a code agent names, with the limits in the `AGENTS` setting."""

import os
import sys
from collections.abc import Iterator
from pathlib import Path

from django.apps import apps
from django.conf import settings
from django.utils.crypto import salted_hmac

from .. import conf
from ..core.code.agent import CodeAgent
from ..core.sandbox import Limits
from ..core.sandbox.choice import sandbox_of
from ..core.sandbox.cpython.interpreter import own_python
from ..core.sandbox.cpython.launching import Launcher
from ..core.sandbox.cpython.sandbox import CPythonSandbox
from ..core.sandbox.monty.sandbox import MontySandbox
from ..core.sandbox.protocol import Sandbox

_MONTY_MEMORY_MB = 128
_CPYTHON_MEMORY_MB = 1024


def sandbox_for(agent: CodeAgent) -> Sandbox:
    """Return a sandbox that has started no process yet."""
    return cpython() if sandbox_of(agent) == "cpython" else MontySandbox(_limits(_MONTY_MEMORY_MB))


def cpython() -> CPythonSandbox:
    config = conf.config()
    launcher = Launcher(
        python=config.sandbox_python or own_python(),
        command=config.sandbox_command,
        hidden=tuple(sorted({Path(path) for path in _site_paths() if path and isinstance(path, str | os.PathLike)})),
        limits=_limits(_CPYTHON_MEMORY_MB),
    )
    return CPythonSandbox(launcher, salted_hmac("agents_app.sandbox seed", "", algorithm="sha256").digest())


def _limits(default_memory_mb: int) -> Limits:
    config = conf.config()
    memory_mb = config.code_memory_mb or default_memory_mb
    return Limits(seconds=config.code_seconds, memory_bytes=memory_mb * 10**6, disk_bytes=config.code_disk_mb * 10**6)


def _site_paths() -> Iterator[object]:
    """Yield where the site keeps its code, secrets and data. Some of these may be unset, or not exist."""
    modules = [
        os.environ.get("DJANGO_SETTINGS_MODULE"),
        settings.SETTINGS_MODULE,
        getattr(settings, "ROOT_URLCONF", ""),
    ]
    modules += [app.name for app in apps.get_app_configs()]
    for name in modules:
        module = sys.modules.get(str(name).partition(".")[0])
        yield from getattr(module, "__path__", None) or (getattr(module, key, "") for key in ("__file__", "__cached__"))
    if base := getattr(settings, "BASE_DIR", None):
        yield from (base, f"{base}/.env")
    yield settings.MEDIA_ROOT
    yield from (storage.get("OPTIONS", {}).get("location") for storage in settings.STORAGES.values())
    yield from conf.config().sqlite_dirs
    for database in settings.DATABASES.values():
        if "sqlite" in database.get("ENGINE", ""):
            yield from (f"{database.get('NAME')}{suffix}" for suffix in ("", "-wal", "-shm", "-journal"))
