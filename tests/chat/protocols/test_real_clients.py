"""The protocols' own clients, against the project's ASGI server."""

import json
import shutil
import subprocess
import threading
from pathlib import Path

import openai
import pytest

from agents_app.chat.wording import FAILURES
from tests.support.model_server import error
from tests.support.services import program
from tests.support.streaming import held_after
from tests.support.wire import Say

PACKAGES = {"ai": "7.1.5", "ai6": "npm:ai@6.0.347", "ai5": "npm:ai@5.0.299", "@ag-ui/client": "1.0.5"}
APP = '''
from agents_app import ToolCallingAgent, tool

@tool(read_only=True, status_line="Looking it up")
def find_order() -> str:
    """Find the order."""
    return "in Leeds"

class Helper(ToolCallingAgent):
    name, provider, model, chat, tools = "helper", "openai", "helper", "users", [find_order]
'''
CUSTOMERS = """
from django.contrib.auth.models import User
from rest_framework.authtoken.models import Token
for name in {names}:
    Token.objects.create(user=User.objects.create_user(name), key=name)
"""
FAILED = str(FAILURES["failed"])
WHOLE = ["Where is it?", "It is in Leeds.", "Thanks", "You are welcome.", "Fail", "Mended."]


@pytest.fixture(scope="session")
def npm_clients(tmp_path_factory):
    """The script that drives the clients, beside their packages."""
    folder = tmp_path_factory.mktemp("npm")
    packages = [f"{name}@{version}" for name, version in PACKAGES.items()]
    command = [program("npm"), "install", "--no-audit", "--no-fund", "--ignore-scripts", "--prefix", folder, *packages]
    installed = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert installed.returncode == 0, installed.stderr
    return shutil.copy(Path(__file__).with_name("clients.mjs"), folder)


def script(llm):
    """Script a remark and a call, two answers, and a turn that fails once. Return the events that the model awaits."""
    shown, third = {"/remark": threading.Event(), "/line": threading.Event()}, [error(400, "SECRET"), "Mended."]
    remark = held_after("Let", Say("Let me look.", [("find_order", {})]), shown["/remark"])

    def answer(turn):
        shown["/line"].wait(60)
        return f"It is {turn.results[0]}."

    llm.script(remark, answer, "You are welcome.", lambda turn: third.pop(0))
    return shown


def test_each_client_holds_a_conversation_and_reads_a_failure(npm_clients, llm, site, loopback):
    (app := site.folder / "shop_app").mkdir()
    (app / "__init__.py").touch()
    (app / "agents.py").write_text(APP)
    site.environment |= {"AGENTS_APPS": "shop_app", "PYTHONPATH": f"{site.environment['PYTHONPATH']}:{site.folder}"}
    site.manage("migrate")
    site.manage("shell", "-c", CUSTOMERS.format(names=[*PACKAGES, "openai"]))
    site.api.headers.pop("Authorization")
    site.serve()

    def drive(package):
        shown = script(llm)
        release = loopback(lambda seen: shown[seen.path].set() or {})
        command = [program("node"), npm_clients, package, f"{site.url}/chat/helper/", package, release.url]
        done = subprocess.run(command, capture_output=True, text=True, timeout=120)
        assert done.returncode == 0, done.stderr
        seen = json.loads(done.stdout)
        assert (seen["reloaded"], seen["errors"]) == (WHOLE, [FAILED, "Invalid token."]), package
        assert (seen["remark"], seen["line"]) == ("Let me", "Looking it up"), package
        return seen

    seen = drive("ai")
    assert (seen["held"], seen["status"]) == ([*([text] for text in WHOLE[:5]), []], "error")
    for package in ("ai6", "ai5"):
        remark, answer = drive(package)["held"][1]
        assert ("Let me look.".startswith(remark), answer) == (True, "It is in Leeds."), package

    seen = drive("@ag-ui/client")
    assert (seen["first"], seen["states"]) == (WHOLE[:2], ["answered", "answered", None])

    with openai.OpenAI(base_url=f"{site.url}/openai/v1", api_key="openai", timeout=60) as client:
        assert [model.id for model in client.models.list()] == ["helper"]
        for is_streamed in (False, True):
            for event in script(llm).values():
                event.set()
            converse(client, is_streamed)


def converse(client, is_streamed):
    messages = []

    def say(text):
        asked = [*messages, {"role": "user", "content": text}]
        reply = client.chat.completions.create(model="helper", messages=asked, stream=is_streamed)
        pieces = [each.choices[0].delta for each in reply] if is_streamed else [reply.choices[0].message]
        messages[:] = [*asked, {"role": "assistant", "content": "".join(each.content or "" for each in pieces)}]
        return messages[-1]["content"]

    assert say("Where is it?").split("\n\n")[-1] == "It is in Leeds."
    assert say("Thanks") == "You are welcome."
    with pytest.raises(openai.APIError, match=FAILED) as raised:
        say("Fail")
    assert raised.value.code == "failed"
    assert say("Fail") == "Mended."
