import asyncio
import subprocess
import sys
import threading
from contextvars import ContextVar

import pytest
from asgiref.sync import async_to_sync, sync_to_async

from agents_app.core.tools.coroutines import run_to_end

HUNG = """
import asyncio, threading
from agents_app.core.tools.coroutines import run_to_end
started = threading.Event()
async def hang():
    started.set()
    await asyncio.sleep(3600)
threading.Thread(target=run_to_end, args=(hang(),), daemon=True).start()
started.wait()
"""


def test_a_hung_tool_does_not_keep_the_process_from_exiting():
    assert subprocess.run([sys.executable, "-c", HUNG], timeout=30).returncode == 0


def test_it_has_the_callers_context_and_its_sync_calls_run_on_the_callers_thread():
    variable = ContextVar("variable")
    variable.set("kept")

    async def look():
        return variable.get(), await sync_to_async(threading.get_ident)()

    assert run_to_end(look()) == ("kept", threading.get_ident())


def test_a_view_under_asgi_keeps_its_own_loop():
    async def loop():
        return asyncio.get_running_loop()

    def view():
        return run_to_end(loop()), async_to_sync(loop)()

    async def serve():
        return await sync_to_async(view)(), await loop()

    (tools, views), servers = asyncio.run(serve())
    assert (tools is servers, views is servers) == (False, True)


@pytest.mark.parametrize("kind", [ValueError, SystemExit, asyncio.CancelledError])
def test_what_it_raises_reaches_the_caller(kind):
    async def fail():
        raise kind

    with pytest.raises(kind):
        run_to_end(fail())


def test_what_a_task_raises_reaches_the_caller():
    async def leave():
        sys.exit(3)

    async def wait():
        await asyncio.create_task(leave())

    with pytest.raises(SystemExit, match="3"):
        run_to_end(wait())


@pytest.mark.parametrize("is_kept", [True, False])
def test_generators_and_tasks_that_it_leaves_behind_can_clean_up(is_kept):
    cleaned, kept = [], []

    async def rows(name):
        try:
            yield 1
        finally:
            await sync_to_async(cleaned.append)(name)

    async def linger():
        try:
            await asyncio.sleep(3600)
        finally:
            await sync_to_async(cleaned.append)("task")

    async def leave_behind():
        await anext(generator := rows("generator"))
        if is_kept:
            kept.extend([generator, asyncio.create_task(linger())])
            await asyncio.sleep(0)

    run_to_end(leave_behind())
    assert sorted(cleaned) == (["generator", "task"] if is_kept else ["generator"])
