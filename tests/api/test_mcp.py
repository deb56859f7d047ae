"""The official client against /mcp."""

import asyncio

import httpx2
import pytest
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from tests.support.wire import use

SERVED = """
backend.base_url = "{url}"
tools = [
    {{ name = "look", method = "GET", path = "/{{id}}", serve_mcp = true, parameters = [{{ name = "id" }}] }},
    {{ name = "private", method = "GET", path = "/private" }},
]
agents = [
    {{ name = "clerk", description = "Helps.", serve_mcp = true, tools = ["pay"] }},
    {{ name = "unserved" }},
]
"""
PAY = """
[[tools]]
name = "pay"
method = "POST"
path = "/pay"
serve_mcp = true
requires_approval = { amount = { minimum = 100 } }
parameters = [{ name = "amount", type = "integer" }]
"""


@pytest.mark.parametrize(("server", "mode"), [("agents_serve", "auto"), ("runserver", "legacy")])
def test_the_official_client_lists_and_calls_what_is_served(site, llm, loopback, server, mode):
    shop = loopback(lambda seen: [seen.path])
    llm.script(lambda turn: use("pay", amount=500) if turn.task == "Pay" else "Hello.")
    site.environment |= llm.environment
    site.set_up()
    site.load(f'backend.base_url = "{shop.url}"\n{PAY}')
    site.load(SERVED.format(url=shop.url))
    site.serve(server)
    asked = [("look", {"id": "7"}), ("clerk", {"task": "Hi"}), ("pay", {"amount": 1})]
    refused = [
        ("look", {"id": "7", "more": 1}),
        ("private", {}),
        ("unserved", {"task": "Hi"}),
        ("pay", {"amount": 100}),
        ("clerk", {"task": "Pay"}),
    ]

    async def talk():
        async with (
            httpx2.AsyncClient(headers=site.api.headers, timeout=60) as http,
            Client(streamable_http_client(f"{site.url}/mcp", http_client=http), mode=mode) as client,
        ):
            return (await client.list_tools()).tools, [await client.call_tool(*each) for each in (*asked, *refused)]

    tools, replies = asyncio.run(talk())

    assert [(tool.name, tool.annotations.read_only_hint) for tool in tools] == [
        ("clerk", False),
        ("look", True),
        ("pay", False),
    ]
    assert {tool.input_schema["additionalProperties"] for tool in tools} == {False}
    assert [reply.is_error for reply in replies] == [False] * 3 + [True] * 5
    said = [
        '["/7"]',
        "Hello.",
        '["/pay"]',
        "'more' was unexpected",
        "Unknown tool",
        "Unknown tool",
        "approval",
        "waiting for a person",
    ]
    assert [part in reply.content[0].text for part, reply in zip(said, replies, strict=True)] == [True] * 8
    assert [seen.body for seen in shop.requests] == [None, {"amount": 1}]
    assert site.approvals()[0]["arguments"] == {"amount": 500}
