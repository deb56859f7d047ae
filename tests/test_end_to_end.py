from tests.support.wire import Say, use

TRIAGE = """
[[delegation_backends]]
name = "cheap"
provider = "anthropic"
model = "claude-haiku-4-5"
options = { temperature = 0 }

[[agents]]
name = "classifier"
description = "Classify a ticket."
instructions = "Pick one category."
provider = "openai"
model = "gpt-4o-mini"

[[agents]]
name = "triage"
instructions = "Resolve the ticket."
provider = "openai"
model = "gpt-4o"
delegations = [{ agent = "classifier", tool_name = "classify", backend = "cheap" }]
"""


def test_a_rest_request_is_delegated_across_formats_by_a_worker_with_one_slot(cluster, llm):
    llm.script(use("classify", task="The lid is cracked"), lambda turn: f"Filed as {turn.results[0]}.", model="gpt-4o")
    llm.script(Say("damaged", thinking="A crack is damage.", tokens=(40, 4)), model="claude-haiku-4-5")
    cluster.load(TRIAGE)
    cluster.worker("--concurrency=1")

    run = cluster.wait(cluster.start("triage", "Order 42 arrived broken"))

    assert (run["status"], run["output"], run["error"]) == ("succeeded", "Filed as damaged.", None)
    assert [(seen.path, seen.headers["authorization"]) for seen in llm.requests] == [
        ("/v1/chat/completions", "Bearer openai-test-key"),
        ("/v1/messages", "Bearer anthropic-test-key"),
        ("/v1/chat/completions", "Bearer openai-test-key"),
    ]
    assert (llm.turns[1].body["system"], llm.turns[1].body["temperature"]) == ("Pick one category.", 0)
    steps = cluster.get(f"runs/{run['id']}/steps/")["results"]
    assert [(step["number"], step["kind"], step["text"]) for step in steps] == [
        (1, "task", "Order 42 arrived broken"),
        (2, "action", ""),
        (3, "action", "Filed as damaged."),
        (4, "final_answer", "Filed as damaged."),
    ]
    [call] = steps[1]["tool_calls"]
    assert (call["arguments"], call["status"], call["result"]) == (
        {"task": "The lid is cracked"},
        "succeeded",
        "damaged",
    )
    child = cluster.get(f"runs/{call['child_run']}/")
    assert (child["parent"], child["provider"], child["model"]) == (run["id"], "anthropic", "claude-haiku-4-5")
    assert cluster.get(f"runs/{child['id']}/steps/")["results"][1]["thinking"] == "A crack is damage."
    assert (run["usage"]["input_tokens"], run["total_usage"]["input_tokens"]) == (200, 240)
    events = cluster.get(f"runs/{run['id']}/events/")["results"]
    assert [event["number"] for event in events] == list(range(1, len(events) + 1))
    assert {event["run"] for event in events} == {run["id"], child["id"]}


def test_a_run_says_which_command_starts_a_worker_and_goes_on_once_there_is_one(cluster):
    cluster.load(TRIAGE)
    run_id = cluster.start("triage")
    assert "celery -A agentsite worker" in cluster.get(f"runs/{run_id}/")["notice"]

    cluster.worker()

    assert cluster.wait(run_id)["status"] == "succeeded"
    idle = {"status": "ok", "worker": True, "broker": True, "queued": 0, "oldest_queued_seconds": 0, "paced": 0}
    assert cluster.api.get(f"{cluster.url}/healthz").json() == idle


def test_events_stream_until_the_run_ends_and_resume_from_the_last_id(cluster):
    cluster.load(TRIAGE)
    run_id = cluster.start("triage")
    path, accept = f"runs/{run_id}/events/", {"Accept": "text/event-stream"}

    with cluster.api.stream("GET", path, headers={**accept, "Last-Event-ID": "1"}) as response:
        cluster.worker()
        ids = [int(line[4:]) for line in response.iter_lines() if line.startswith("id: ")]

    assert response.headers["x-accel-buffering"] == "no"
    assert ids == [event["number"] for event in cluster.get(path)["results"]][1:]
    assert cluster.api.get(path, headers={**accept, "Last-Event-ID": str(ids[-1])}).status_code == 204
