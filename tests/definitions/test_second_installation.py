"""An export runs on a second, empty installation in another folder. Both are real processes."""

import json
import shutil
import sqlite3
from contextlib import closing

import pytest

from agents_app.core.declared.kinds import TOOL_KINDS
from tests.support.mcp_peer import Peer, listed, text
from tests.support.site import Site
from tests.support.wire import use

pytestmark = pytest.mark.slow

CODE = '''
from agents_app import tool

@tool(read_only=True)
def double(n: int) -> int:
    """Doubles it."""
    return 2 * n
'''
TEMPLATES = {
    "clerk/instructions.txt": '{% extends "agents/base.txt" %}{% block job %}Serve {{ shop }}.{% endblock %}',
    "base.txt": '{% block job %}{% endblock %} {% include "agents/tone.txt" %}',
    "tone.txt": "Be kind.",
}
DEFINITIONS = """
server.name = "shop"
database = { type = "sqlite", file_path = "data/shop/orders.sqlite3" }
backend = { base_url = "%(api)s", auth = { type = "bearer", token = "${AGENTS_SECRET_SHOP}" } }
connections = [{ name = "stockroom", kind = "mcp", location = "%(mcp)s" }]
model_profiles = [{ pattern = "own-model", input_price = 1.5, output_price = 2 }]
tools = [
    { name = "by_sql", sql = "SELECT item FROM orders" },
    { name = "by_http", method = "GET", path = "/http" },
    { name = "by_python", python = 'return api.get("/python")' },
    { name = "by_javascript", script = 'return await api.get("/javascript")' },
    { name = "by_orm", model = "auth.User", fields = ["username"] },
    { name = "by_mcp", connection = "stockroom", remote_name = "count", remote_schema = %(schema)s },
    { name = "retired", sql = "SELECT 1", is_active = false, requires_approval = true },
]

[[agents]]
name = "clerk"
provider = "openai"
model = "own-model"
budget = { max_cost = 1 }
tools = ["by_sql", "by_http", "by_python", "by_javascript", "by_orm", "by_mcp", "double", "retired"]
"""
RESULTS = {
    "by_sql": "teapot",
    "by_http": "/http",
    "by_python": "/python",
    "by_javascript": "/javascript",
    "by_orm": "admin",
    "by_mcp": "3 left",
    "double": "42",
    "retired": "is switched off",
}


@pytest.fixture
def installation(tmp_path, llm):
    sites = []

    def install(name, templates):
        (app := tmp_path / name / "shop_app").mkdir(parents=True)
        (app / "agents.py").write_text(CODE)
        for template, source in templates.items():
            (path := app / "templates/agents" / template).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(source)
        sites.append(site := Site(app.parent, AGENTS_APPS="shop_app", AGENTS_SECRET_SHOP=f"secret-of-{name}"))
        site.environment["PYTHONPATH"] += f":{site.folder}"
        site.set_up()
        return site

    yield install
    for site in sites:
        site.close()


def test_an_agent_with_every_kind_of_tool_and_a_template_file_runs_elsewhere(installation, llm, loopback, tmp_path):
    api = loopback(lambda seen: {"path": seen.path})
    stockroom = Peer(loopback, [listed("count")], lambda name, arguments: text("3 left"))
    first, second = installation("first", TEMPLATES), installation("second", {})
    (first.folder / "data/shop").mkdir()
    with closing(sqlite3.connect(first.folder / "data/shop/orders.sqlite3")) as connection, connection:
        connection.execute("CREATE TABLE orders AS SELECT 'teapot' AS item")
    first.load(DEFINITIONS % {"api": api.url, "mcp": stockroom.url, "schema": '{ type = "object", properties = {} }'})
    llm.script(*(use(name, **{"n": 21} if name == "double" else {}) for name in RESULTS), "Done.")

    def requests_of_a_run(site):
        llm.turns.clear()
        run = site.manage("agents_run", "clerk", "Go", "--inputs", '{"shop": "Pots"}', "--user", "admin", "--json")
        return json.loads(run.stdout), llm.turns[0].body, llm.turns[-1].results

    before = requests_of_a_run(first)
    (exported := tmp_path / "clerk.toml").write_text(first.manage("agents_export", "clerk").stdout)
    shutil.copytree(first.folder / "data/shop", second.folder / "data/shop")
    shutil.rmtree(first.folder)

    loaded = second.manage("agents_load", exported).stdout
    run, request, results = requests_of_a_run(second)

    with closing(sqlite3.connect(second.folder / "data/agents.sqlite3")) as connection:
        kinds = {kind for (kind,) in connection.execute("SELECT kind FROM agents_app_tooldefinition")}
    assert (kinds, "warning" in loaded) == ({*TOOL_KINDS, "python"}, False)
    assert (run["status"], run["output"]) == ("succeeded", "Done.")
    assert "Serve Pots. Be kind." in json.dumps(request)
    assert [name for name, result in zip(RESULTS, results, strict=True) if RESULTS[name] not in str(result)] == []
    assert (request, results, run["usage"]) == (*before[1:], before[0]["usage"])
    assert float(run["usage"]["cost"]) > 0
    assert api.requests[-1].headers["authorization"] == "Bearer secret-of-second"
