"""How soon a run starts and its text shows, and what idle watchers hold."""

import socket
import time
from statistics import median

import httpx2
from playwright.sync_api import sync_playwright

from tests.support.browser import chromium
from tests.support.loopback import until

from .rig import Rig, task
from .systems import Ours

_OBSERVE = """() => {
    window.delays = [];
    new MutationObserver(() => requestAnimationFrame(() => {
        const sent = document.querySelector(".draft")?.textContent.split(" ").pop();
        if (sent && sent !== window.last) delays.push(Date.now() - 1000 * (window.last = sent));
    })).observe(document.body, { childList: true, characterData: true, subtree: true });
}"""


def latency(rig: Rig) -> None:
    ours, posted = Ours(rig), {}
    ours.run(task(1))
    for number in range(41):
        posted[f"n{number}"] = time.time()
        ours.run(f"{task(1)} label=n{number}")
    seen = httpx2.get(rig.model_url).json()
    print(f"POST to first request: {median(seen[label] - at for label, at in posted.items()) * 1000:.0f} ms")
    with sync_playwright() as playwright:
        page = chromium(playwright).new_page()
        page.context.add_cookies(
            [{"name": "sessionid", "value": ours.site.logged_in.cookies["sessionid"], "url": ours.site.url}]
        )
        page.goto(f"{ours.site.url}/runs/{ours.site.start('bench', task(0, 3), backend={'stream': True})}/")
        page.evaluate(_OBSERVE)
        page.locator(".answer").wait_for()
        delays = page.evaluate("delays")
    print(f"From a model's token to the browser's next frame: {median(delays):.0f} ms, over {len(delays)} tokens")


def watchers(rig: Rig) -> None:
    ours = Ours(rig)
    run_id = ours.site.start("bench", task(0, 60))
    ours.site.wait(run_id, ["running"])
    ours.site.signal(ours.process)  # So that every connection counted is the web process's.
    request = (
        f"GET /api/v1/runs/{run_id}/events/?text=true HTTP/1.1\r\nHost: 127.0.0.1\r\nAccept: text/event-stream\r\n"
    )
    for _ in range(200):
        stream = rig.enter_context(socket.create_connection(("127.0.0.1", ours.site.port)))
        stream.sendall(f"{request}Authorization: {ours.site.api.headers['Authorization']}\r\n\r\n".encode())
        until(lambda stream=stream: b"data:" in stream.recv(65536))
    time.sleep(7)
    pooled = ours.connections()
    waited = httpx2.get(f"{ours.site.url}/healthz").elapsed.total_seconds()
    print(f"200 idle watchers: {pooled} connections open in the pool, and a request takes {waited * 1000:.0f} ms")
