"""Text on its way from a model, through a worker and Redis, to a watcher."""

import json
import threading

from tests.support.model_server import slowly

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
