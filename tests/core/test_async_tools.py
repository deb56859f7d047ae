import asyncio
import itertools
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, asynccontextmanager
from contextvars import ContextVar
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import aiohttp
import anyio
import httpx2
import pytest
from asgiref.sync import async_to_sync, sync_to_async

from agents_app import LazyToolResult, ToolContext, tool
from agents_app.core.tools.coroutines import run_to_end
from agents_app.runtime.engine.invoke_tool import call_tool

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
FORKED = """
import asyncio, os, signal
from agents_app.core.tools.coroutines import run_to_end
def work():
    signal.alarm(20)
    return run_to_end(asyncio.to_thread(os.getpid)) == os.getpid()
assert work()
if not (child := os.fork()):
    os._exit(0 if work() else 1)
assert os.waitpid(child, 0)[1] == 0 and work()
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


def test_a_generator_that_it_drops_can_clean_up_on_the_callers_thread():
    cleaned = []

    async def rows():
        try:
            yield 1
        finally:
            await asyncio.sleep(0.01)
            cleaned.append(await sync_to_async(threading.get_ident)())

    async def leave_behind():
        await anext(generator := rows())
        return generator is not None

    run_to_end(leave_behind())
    assert cleaned == [threading.get_ident()]


def test_a_shared_clients_task_and_context_manager_outlive_the_call_that_started_them():
    questions, stack, opened = asyncio.Queue(), AsyncExitStack(), []

    async def serve():
        while True:
            (await questions.get()).set_result(len(opened))

    @asynccontextmanager
    async def connect():
        opened.append(task := asyncio.create_task(serve()))
        try:
            yield
        finally:
            task.cancel()

    @tool
    async def ask():
        if not opened:
            await stack.enter_async_context(connect())
        questions.put_nowait(answer := asyncio.get_running_loop().create_future())
        return await asyncio.wait_for(answer, 5)

    assert [ask().data for _ in range(3)] == [1, 1, 1]
    run_to_end(stack.aclose())


@pytest.fixture
def url():
    class Three(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"  # So that clients keep their connections.

        def do_GET(self):
            self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 1\r\n\r\n3")

    with ThreadingHTTPServer(("127.0.0.1", 0), Three) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


def test_clients_and_locks_are_shared_across_calls_and_threads(url):
    client, lock, sessions = httpx2.AsyncClient(trust_env=False), asyncio.Lock(), []

    @tool
    async def stock():
        async with lock:
            await asyncio.sleep(0.005)
            sessions[:] = sessions or [aiohttp.ClientSession()]
        async with sessions[0].get(url) as response:
            return await response.text(), (await client.get(url)).text, await sync_to_async(threading.get_ident)()

    def call(_):
        return stock(wrap_result=False) == ("3", "3", threading.get_ident())

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(call, range(12))) == [True] * 12
    run_to_end(client.aclose())
    run_to_end(sessions[0].close())


def test_a_forked_child_gets_a_loop_of_its_own():
    assert subprocess.run([sys.executable, "-c", FORKED], timeout=60).returncode == 0


def test_a_call_is_not_made_while_another_tool_blocks_the_loop(caplog):
    blocking, released, made = threading.Event(), threading.Event(), []

    @tool
    async def block():
        blocking.set()
        released.wait(30)

    @tool
    async def pay():
        made.append(1)

    with ThreadPoolExecutor(1) as pool:
        pool.submit(block)
        assert blocking.wait(30)
        refused = pay(context=ToolContext(deadline=time.time()))
        released.set()
    assert "was not made" in str(refused.error)
    assert __file__ in caplog.text
    assert (pay().ok, made) == (True, [1])


def test_an_async_tool_calls_another_through_sync_to_async():
    @tool
    async def inner():
        return await sync_to_async(threading.get_ident)()

    @tool
    async def outer():
        return inner(), await sync_to_async(inner)()

    direct, bridged = outer(wrap_result=False)
    assert "await sync_to_async(the_tool)" in str(direct.error)
    assert bridged == threading.get_ident()


def test_any_awaitable_is_awaited():
    class Later:
        def __await__(self):
            return asyncio.sleep(0, 7).__await__()

    assert tool(lambda: Later(), name="later")() == 7


def test_an_async_generator_is_lazy_stays_in_one_task_and_syncs_on_the_readers_thread():
    seen = []

    @tool
    async def numbers():
        with anyio.fail_after(30):
            for number in range(3):
                seen.append(await sync_to_async(threading.get_ident)())
                yield number
        raise ValueError("No more.")

    lazy = numbers()
    assert isinstance(lazy, LazyToolResult)
    assert (lazy.take(2).to_list(), seen) == ([0, 1], [threading.get_ident()] * 2)
    with pytest.raises(ValueError, match="No more"):
        lazy.to_list()


def test_an_endless_async_generator_is_cut_and_closed():
    closed = []

    @tool
    async def numbers():
        try:
            for number in itertools.count():
                yield number
        finally:
            await sync_to_async(closed.append)(True)

    result = call_tool(numbers, {}, ToolContext())["result"]
    assert (result["truncated"], result["rows"], closed) == (True, list(range(1000)), [True])


def test_an_async_generator_that_nobody_reads_any_more_is_closed():
    closed = threading.Event()

    @tool
    async def numbers():
        try:
            yield 1
        finally:
            closed.set()

    assert numbers().first() == 1
    assert closed.wait(10)


@pytest.mark.parametrize(("read_only", "outcome"), [(True, "timeout"), (False, "Finished.")])
def test_a_late_call_is_cancelled_and_frees_its_lock_only_if_that_is_safe(read_only, outcome):
    lock = asyncio.Lock()

    @tool(read_only=read_only)
    async def slow():
        async with lock:
            await asyncio.sleep(3600 if read_only else 0.8)
        return "Finished."

    result = call_tool(slow, {}, ToolContext().within(0.1))
    assert (result.get("result") or result["error"]["code"], lock.locked()) == (outcome, False)
