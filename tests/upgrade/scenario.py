"""The project that each release is recorded with, and that today's code then takes over."""

import base64
import json
import threading
from collections import Counter
from pathlib import Path

import pytest

from tests.support.loopback import Loopback, Raw
from tests.support.wire import Say, use

RELEASES = Path(__file__).with_name("releases")
every_release = pytest.mark.parametrize("release", sorted(RELEASES.glob("*")), ids=lambda path: path.name)
PHOTO = b"\x89PNG\r\n\x1a\nA cracked lid."

DEFINITIONS = """
[[connections]]
name = "shop"
kind = "http"
location = "${AGENTS_SECRET_SHOP_URL}"
settings.http.retries = 1

[[connections]]
name = "shop"
kind = "sqlite"
location = ":memory:"

[[connections]]
name = "wiki"
kind = "mcp"
location = "${AGENTS_SECRET_SHOP_URL}"

[[tools]]
name = "refund"
description = "Refund an order."
connection = "shop"
method = "POST"
path = "/refund/{order}"
parameters = [{ name = "order", required = true, max_length = 20 }]
requires_approval = true

[[tools]]
name = "charge"
connection = "shop"
method = "POST"
path = "/charge"

[[tools]]
name = "double"
connection = "shop"
sql = "SELECT 2 * :n AS doubled"
parameters = [{ name = "n", type = "integer", default = 1 }]

[[tools]]
name = "greet"
connection = "shop"
python = "return 'Grüße'"
annotations.read_only_hint = true

[[tools]]
name = "groups"
model = "auth.Group"
fields = ["name"]

[[tools]]
name = "search_wiki"
connection = "wiki"
remote_name = "search"

[[delegation_backends]]
name = "cheap"
provider = "anthropic"
model = "clerk"
fallbacks = [{ provider = "openai", model = "clerk" }]

[[agents]]
name = "clerk"
tools = ["refund"]

[[agents]]
name = "boss"
model = "boss"
instructions = "Grüße. Serve {{ customer }}."
budget = { max_tokens = 100000, max_duration = 600 }
delegations = [{ agent = "clerk", backend = "cheap", budget = { max_calls = 1 } }]

[[agents]]
name = "coder"
kind = "code"
model = "coder"
tools = ["refund"]

[[agents]]
name = "chat"
model = "chat"
tools = ["ask_user"]

[[agents]]
name = "cashier"
model = "cashier"
tools = ["charge"]

[[agents]]
name = "counter"
model = "counter"
tools = ["double", "greet"]
output_schema = { type = "object", properties = { total = { type = "integer" } }, required = ["total"] }
"""
AGENTS_PY = '''
from agents_app import Budget, ToolCallingAgent, calculate, delegate_to, tool

@tool(read_only=True)
def stock(item: str) -> int:
    """Count an item."""
    return len(item)

class Keeper(ToolCallingAgent):
    name = model = "keeper"
    instructions = "Keep the stock."
    tools = [stock, calculate, "double"]
    delegations = [delegate_to("clerk", backend="anthropic", budget=Budget(max_calls=2))]
'''
_READ_API = """
import json
from django.test import Client
client = Client(headers={"Authorization": "Token " + "a" * 40, "Host": "localhost"})
def read(path):
    response = client.get("/api/v1/" + path)
    assert response.status_code == 200, (path, response.content)
    return response.json()
shown = {path: read(path) for path in ("runs/", "threads/", "approvals/", "trials/", "agents/", "backends/")}
more = [f"runs/{run['id']}/steps/" for run in shown["runs/"]["results"]]
more += [f"trials/{trial['id']}/" for trial in shown["trials/"]["results"]]
print(json.dumps(shown | {path: read(path) for path in more}))
"""


class Shop(Loopback):
    """The tools' server and the webhook's receiver. While a release is recorded, a charge hangs and webhooks fail."""

    def __init__(self, recording=False):
        super().__init__()
        self.recording = recording

    def handle(self, seen):
        if self.recording and seen.path == "/charge":
            threading.Event().wait(60)
        return Raw(status=503) if self.recording and seen.path == "/hook" else {"done": seen.path}

    @property
    def writes(self):
        return Counter(seen.path for seen in self.requests if seen.path != "/hook")

    @property
    def webhooks(self):
        return {seen.headers["webhook-id"]: seen.body for seen in self.requests if seen.path == "/hook"}


def script(llm):
    llm.script(use("clerk", task="Refund A"), lambda turn: turn.results[0], model="boss")
    llm.script(Say(calls=[("refund", {"order": "A"})], thinking="It is broken."), "Refunded A.", model="clerk")
    blocks = ["orders = ['B', 'C']", "final_answer([refund(order)['done'] for order in orders])"]
    llm.script(*(f"<code>{block}</code>" for block in blocks), model="coder")
    question = use("ask_user", question="Which colour?")
    llm.script("I see a lid.", question, lambda turn: f"{turn.results[0]} it is.", "Goodbye.", model="chat")
    llm.script(use("charge"), lambda turn: turn.results[0], model="cashier")
    llm.script(Say(calls=[("double", {"n": 21}), ("greet", {})]), '{"total": 42}', model="counter")
    llm.script(use("stock", item="pot"), lambda turn: f"{turn.results[0]} left.", model="keeper")


def configure(site, llm, shop):
    """Give the site its app, its keys and the addresses of its servers."""
    script(llm)
    (app := site.folder / "store").mkdir()
    (app / "agents.py").write_text(AGENTS_PY)
    site.environment |= {
        **llm.environment,
        "AGENTS_APPS": "store",
        "AGENTS_SECRET_SHOP_URL": shop.url,
        "AGENTS_SECRET_HOOK_URL": f"{shop.url}/hook",
        "AGENTS_SECRET_HOOK_KEY": f"whsec_{base64.b64encode(bytes(32)).decode()}",
        "PYTHONPATH": f"{site.folder}:{site.environment['PYTHONPATH']}",
        "SECRET_KEY": "Signs the code agent's saved variables.",
    }


def read_api(site):
    """Return what the API shows of the stored data. No worker is started, so nothing changes."""
    return json.loads(site.manage("shell", "-v0", "-c", _READ_API).stdout)


def missing(old, new, path=""):
    """List the places where `new` lacks something that `old` has. It may have further keys."""
    if isinstance(old, dict) and isinstance(new, dict):
        return [place for key in old for place in missing(old[key], new.get(key, KeyError), f"{path} > {key}")]
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return [place for index, item in enumerate(old) for place in missing(item, new[index], f"{path} > {index}")]
    return [] if old == new else [f"{path}: {old!r} became {new!r}"]
