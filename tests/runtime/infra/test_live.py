"""Text on its way from a model, through a worker and Redis, to a watcher."""

import asyncio
import json
import subprocess
import threading
from uuid import uuid4

import pytest
from celery import Celery

from agents_app.runtime.infra import live
from agents_app.runtime.infra.live import remote
from tests.support.model_server import slowly
from tests.support.services import Redis, free_port, program

SOLO = '[[agents]]\nname = "solo"\nprovider = "openai"'
STREAM = {"Accept": "text/event-stream"}


def pieces(lines):
    for line in lines:
        if line.startswith("data: ["):
            yield from json.loads(line[6:])


def test_a_watcher_who_comes_late_gets_what_was_written_and_then_the_rest(cluster, llm, redis):
    go_on = threading.Event()
    llm.script(slowly("Hello, world", go_on))
    cluster.load(SOLO)
    run_id = cluster.start("solo")
    path = f"runs/{run_id}/events/?text=true"

    with cluster.api.stream("GET", path, headers=STREAM) as early:
        cluster.worker()
        first = next(rest := pieces(early.iter_lines()))
        with cluster.api.stream("GET", path, headers=STREAM) as late:
            assert next(pieces(lines := late.iter_lines())) == first
            go_on.set()
            assert {piece["index"]: piece["text"] for piece in pieces(lines)}[1] == " world"
        assert {piece["index"]: piece["text"] for piece in (first, *rest)} == {0: "Hello,", 1: " world"}

    assert (first["run"], first["step"], redis.client.keys("agents_app:draft:*")) == (run_id, 2, [])


def test_a_watcher_still_gets_every_event_when_redis_goes_away(cluster, llm, redis):
    go_on = threading.Event()
    llm.script(slowly("Hello, world", go_on))
    cluster.load(SOLO)
    cluster.worker()
    path = f"runs/{cluster.start('solo')}/events/"

    with cluster.api.stream("GET", f"{path}?text=true", headers=STREAM) as response:
        ids = []
        for line in response.iter_lines():
            ids += [int(line[4:])] if line.startswith("id: ") else []
            if line == "event: text" and not go_on.is_set():
                redis.stop()
                go_on.set()

    assert ids == [event["number"] for event in cluster.get(path)["results"]]


@pytest.fixture(scope="module")
def places(tmp_path_factory):
    """Where to reach a Redis that has a self-signed certificate and a Unix socket."""
    folder, port = tmp_path_factory.mktemp("tls"), free_port()
    cert, key, socket = (str(folder / name) for name in ("cert", "key", "socket"))
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test -addext"
    command = [program("openssl"), *request.split(), "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", cert]
    subprocess.run(command, check=True, capture_output=True)
    options = ["--tls-port", str(port), "--tls-cert-file", cert, "--tls-key-file", key, "--tls-auth-clients", "no"]
    server = Redis(*options, "--unixsocket", socket, "--user", "app", "on", ">p@ss", "~*", "&*", "+@all")
    yield {"host": f"app:p%40ss@127.0.0.1:{port}", "cert": cert, "socket": socket}
    server.stop()


@pytest.fixture
def configure(places, settings, monkeypatch):
    def configure(broker="memory://", live_url="", use_ssl=None):
        app = Celery(broker=broker.format(**places), set_as_current=False)
        app.conf.broker_use_ssl = {name: value.format(**places) for name, value in (use_ssl or {}).items()}
        settings.AGENTS = {"LIVE_URL": live_url.format(**places)}
        monkeypatch.setattr(remote, "current_app", app)
        monkeypatch.setattr(remote, "_channels", {})

    return configure


async def write_and_watch(seconds):
    """Return the text that a listener receives, and the text that a latecomer finds."""
    run_id = uuid4()
    async with live.channel().listen(run_id) as receive:
        live.PartialReply(run_id, run_id, 1).write("Hello")
        received = await receive(seconds)
    return [
        [piece["text"] for piece in found if "text" in piece] for found in (received, live.channel().written([run_id]))
    ]


@pytest.mark.slow
@pytest.mark.services
@pytest.mark.parametrize(
    "setting",
    [
        {"broker": "rediss://{host}/1?ssl_cert_reqs=CERT_NONE"},
        {"broker": "rediss://{host}?ssl_cert_reqs=CERT_REQUIRED&ssl_ca_certs={cert}"},
        {"broker": "rediss://{host}/0"},
        {"broker": "redis://{host}/0", "use_ssl": {"ssl_cert_reqs": "required", "ssl_ca_certs": "{cert}"}},
        {"broker": "redis+socket://{socket}?virtual_host=2"},
        {"live_url": "rediss://{host}/0?ssl_cert_reqs=CERT_NONE"},
        {"live_url": "rediss://{host}/0?ssl_ca_certs={cert}"},
    ],
    ids=str,
)
def test_text_goes_through_redis_however_it_is_reached(configure, caplog, setting):
    configure(**setting)
    assert live.channel() is not live.local.channel
    assert asyncio.run(write_and_watch(10)) == [["Hello"], ["Hello"]]
    assert "Live text cannot" not in caplog.text


@pytest.mark.slow
@pytest.mark.services
@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ({"live_url": "rediss://{host}/0"}, "CERTIFICATE_VERIFY_FAILED"),
        ({"broker": "rediss://{host}/0?ssl_cert_reqs=CERT_REQUIRED"}, "CERTIFICATE_VERIFY_FAILED"),
        ({"live_url": "rediss://{host}/0?ssl_typo=1"}, "ssl_typo"),
        ({"broker": "rediss://{host}/0?ssl_cert_reqs=typo"}, "typo"),
    ],
    ids=str,
)
def test_a_redis_that_cannot_be_used_is_logged_once_and_raises_nothing(configure, caplog, setting, cause):
    configure(**setting)
    for _ in range(2):
        asyncio.run(write_and_watch(0.05))
    [warning] = [record.getMessage() for record in caplog.records if record.name == remote.__name__]
    assert cause in warning
    assert "p@ss" not in warning
