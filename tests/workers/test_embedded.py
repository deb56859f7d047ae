"""The project without PostgreSQL or Redis."""

import json
import re
import shlex
import signal
import threading

import pytest

from tests.support.loopback import until
from tests.support.wire import use

SOLO = '[[agents]]\nname = "solo"\nprovider = "openai"'


def start_demo(site):
    process = site.serve("agents_demo")
    printed = until(lambda: "Ctrl-C" in (text := process.log.read_text()) and text)
    curl = shlex.split(re.search(r"curl .*", printed)[0])
    site.api.headers["Authorization"] = curl[3].partition(": ")[2]
    return process, printed, curl


def test_the_demo_needs_no_key_and_keeps_edits_runs_and_login_across_starts(site):
    process, printed, curl = start_demo(site)
    sample = site.wait(re.search(r"/runs/([\w-]{36})/", printed)[1])
    assert "not a real model" in printed
    assert (sample["status"], sample["provider"]) == ("succeeded", "scripted")
    assert "Glass teapot" in sample["output"]
    [child] = site.get("runs/", parent=sample["id"])["results"]
    assert (child["model"], child["output"]) == ("scripted-fast", {"category": "damaged", "urgent": True})
    assert "Cast-iron skillet" in site.wait(site.api.post(curl[1], json=json.loads(curl[-1])).json()["id"])["output"]
    assert "OPENAI_API_KEY" in site.wait(site.start("shop_support", "Write a poem"))["output"]
    site.manage("shell", "-c", "AgentDefinition.objects.filter(name='shop_support').update(description='Mine')")
    site.signal(process, signal.SIGINT)
    assert process.wait(20) == 0
    assert "Traceback" not in process.log.read_text()

    _, again, same_curl = start_demo(site)

    assert (same_curl, re.search("Password.*", again)[0]) == (curl, re.search("Password.*", printed)[0])
    assert site.get("agents/shop_support/")["description"] == "Mine"
    assert site.get(f"runs/{sample['id']}/")["output"] == sample["output"]


def test_the_demo_answers_from_its_data_and_only_its_own_agents_are_scripted(site):
    assert "Glass teapot" in site.manage("agents_demo", "--no-serve").stdout
    assert (
        "Harbour Bakery spent the most: 403.50" in site.manage("agents_run", "shop_analyst", "Who spent most?").stdout
    )
    assert "could not find order 99" in site.manage("agents_run", "shop_support", "Where is order 99?").stdout
    site.manage("shell", "-c", "ToolDefinition.objects.filter(name='refund_order').delete()")
    site.environment["AGENTS_DATA_DIR"] = str((site.folder / "data").rename(site.folder / "moved"))
    assert "Glass teapot" in site.manage("agents_demo", "--no-serve").stdout
    assert "Unknown tool" in site.manage("agents_tool", "refund_order", check=False).stderr
    site.load('[[agents]]\nname = "mine"')

    refused = site.manage("agents_run", "mine", "Hello", check=False)

    assert refused.returncode == 1
    assert "Set OPENAI_API_KEY or ANTHROPIC_API_KEY" in refused.stderr


@pytest.mark.parametrize(
    ("vendor", "models"),
    [("OPENAI", ["gpt-5.4", "gpt-5.4-mini"]), ("ANTHROPIC", ["claude-sonnet-5-5", "claude-haiku-4-5"])],
)
def test_with_a_key_the_demo_uses_that_providers_capable_and_cheap_models(site, llm, vendor, models):
    site.environment |= {name: value for name, value in llm.environment.items() if name.startswith(vendor)}
    llm.script(use("find_order", order_id=42), use("classify", task="Cracked"), lambda t: t.results[0], model=models[0])
    llm.script('{"category": "damaged", "urgent": true}', model=models[1])

    printed = site.manage("agents_demo", "--no-serve").stdout

    assert "Glass teapot" in printed.splitlines()[-1]
    assert "scripted" not in printed
    assert [turn.body["model"] for turn in llm.turns] == [models[0], models[0], models[1], models[0]]


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGTERM])
def test_an_unfinished_run_continues_after_a_restart(site, llm, stop):
    # Only a killed server's run has to wait for its lease.
    site.environment |= {**llm.environment, "AGENTS_LEASE_SECONDS": "1" if stop == signal.SIGKILL else "600"}
    stopping = threading.Event()
    llm.script(lambda turn: stopping.wait(30) and use("missing"), "Finished.")
    site.set_up()
    site.load(SOLO)
    server = site.serve()
    run_id = site.start("solo")
    until(lambda: llm.turns)
    site.signal(server, stop)
    until(lambda: stop == signal.SIGKILL or "Stopping" in server.log.read_text())
    stopping.set()
    server.wait(20)
    assert [turn.number for turn in llm.turns] == [0]

    site.serve()

    assert site.wait(run_id)["output"] == "Finished."


def test_plain_runserver_starts_a_worker_that_also_takes_runs_from_other_processes(site, llm):
    site.environment |= llm.environment
    site.set_up()
    site.load(SOLO)
    site.serve("runserver")

    elsewhere = site.manage("shell", "-v0", "-c", "from agents_app import runs; print(runs.start('solo', 'Go').pk)")

    assert site.wait(site.start("solo"))["status"] == "succeeded"
    assert site.wait(elsewhere.stdout.strip(), timeout=15)["status"] == "succeeded"


def test_commands_say_when_the_database_is_not_set_up_or_the_port_is_taken(site, loopback):
    assert "manage.py migrate" in site.manage("agents_run", "solo", "Go", check=False).stderr
    port = loopback().url.rpartition(":")[2]
    assert "Choose another with --port" in site.manage("agents_demo", "--port", port, check=False).stderr
