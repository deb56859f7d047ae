import socket
import subprocess
import sys

import pytest

from agents_app import ConfigurationError, ToolCollection, ToolError, runs
from agents_app.models import Connection, ToolDefinition
from tests.support.bulk import ask, confirm
from tests.support.forms import text_of
from tests.support.loopback import Raw, until
from tests.support.runs import calls, outcomes
from tests.support.services import free_port
from tests.support.site import ROOT
from tests.support.wire import use

PROGRAM = str(ROOT / "tests/support/mcp_server.py")
CONNECTIONS = "/admin/agents_app/connection/"


@pytest.fixture
def url():
    port = free_port()
    with subprocess.Popen(
        [sys.executable, PROGRAM, str(port)], stderr=subprocess.DEVNULL, stdout=subprocess.DEVNULL
    ) as process:

        def listening():
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", port)) == 0

        until(listening)
        yield f"http://127.0.0.1:{port}/mcp"
        process.kill()


def test_an_agent_uses_a_server_that_was_added_in_the_admin(url, admin_client, llm, agent):
    added = admin_client.post(f"{CONNECTIONS}add/", {"name": "stock", "kind": "mcp", "location": url}, follow=True)
    assert "since the name &quot;calculate&quot; is taken" in added.text
    llm.script(
        use("stock_count", item="teapot"),
        use("stock_count", item="x", more=1),
        use("stock_count", item="x"),
        use("crash"),
    )

    run = runs.run(agent(tools=["stock_count", "crash"]), "Go")

    assert calls(run)[0].result == 3
    assert [code for _, code in outcomes(run)] == ["succeeded", "invalid_arguments", "tool_error", "unknown"]


def test_importing_again_updates_schemas_and_keeps_what_staff_decided(url, admin_client):
    admin_client.post(f"{CONNECTIONS}add/", {"name": "stock", "kind": "mcp", "location": url})
    row = ToolDefinition.objects.get(name="stock_count")
    form = {"name": "mine", "requires_approval-$always": "true", "annotations": "", "on_unknown": "ask"}
    assert admin_client.post(f"/admin/agents_app/tooldefinition/{row.pk}/change/", form).status_code == 302
    ToolDefinition.objects.filter(pk=row.pk).update(remote_schema=None)
    Connection.objects.create(name="web", kind="http", location=url)

    question = ask(admin_client, CONNECTIONS, "import_tools", Connection.objects.all())
    assert "web (HTTP) It is not an MCP server." in text_of(question)
    assert 'Updated the arguments of "mine".' in text_of(confirm(admin_client, question))

    again = ToolDefinition.objects.get(remote_name="stock.count")
    assert (again.name, again.requires_approval, again.annotations, again.remote_schema) == (
        "mine",
        True,
        {},
        row.remote_schema,
    )


def test_a_program_runs_only_if_settings_name_it_and_inherits_no_keys(llm, settings):
    with pytest.raises(ConfigurationError, match="MCP_SERVERS"):
        ToolCollection.from_mcp(f"{sys.executable} {PROGRAM}")
    settings.AGENTS = {
        "MCP_SERVERS": {"stock": {"command": sys.executable, "args": [PROGRAM], "env": {"OWN_KEY": "1"}}}
    }

    tools = ToolCollection.from_mcp("stock", prefix="s_")

    assert [(tool.name, tool.read_only) for tool in tools] == [
        ("s_stock_count", True),
        ("s_calculate", False),
        ("s_crash", False),
    ]
    assert tools["s_calculate"]() == ["OWN_KEY"]


def test_a_server_that_refuses_the_session_is_a_plain_error(loopback):
    server = loopback(lambda seen: Raw(status=401))
    with pytest.raises(ToolError, match=r"refused the credentials \(HTTP 401\)") as raised:
        ToolCollection.from_mcp(server.url, auth={"type": "bearer", "token": "my-own-token"})
    assert (raised.value.code, server.requests[0].headers["authorization"]) == ("tool_error", "Bearer my-own-token")


def test_a_refused_oauth_token_is_renewed_once(loopback):
    issuer, server = (
        loopback(lambda seen: {"access_token": f"t{len(issuer.requests)}"}),
        loopback(lambda seen: Raw(status=401)),
    )
    auth = {"type": "oauth2_client_credentials", "token_url": issuer.url, "client_id": "a", "client_secret": "b"}
    with pytest.raises(ToolError, match="401"):
        ToolCollection.from_mcp(server.url, auth=auth)
    assert {seen.headers["authorization"] for seen in server.requests} == {"Bearer t1", "Bearer t2"}
