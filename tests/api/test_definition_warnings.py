"""A write of a definition answers with its warnings."""

import pytest
from django.contrib.auth.models import Group

from agents_app.models import AgentDefinition

API = "/api/v1/"


@pytest.fixture
def client(api, person, llm, monkeypatch):
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    return api(person(is_superuser=True))


@pytest.mark.parametrize(("method", "path"), [("post", ""), ("put", "a/"), ("patch", "a/")])
def test_a_write_warns_once_and_keeps_the_tag_of_a_read(client, method, path):
    if path:
        assert client.post(f"{API}agents/", {"name": "a"}).json()["warnings"] == []
    written = getattr(client, method)(f"{API}agents/{path}", {"name": "a", "provider": "anthropic"})
    [warning] = written.json()["warnings"]
    read = client.get(f"{API}agents/a/")
    assert ("ANTHROPIC_API_KEY" in warning, "warnings" in read.json(), read["ETag"]) == (True, False, written["ETag"])


def test_a_write_warns_about_the_definitions_users(client):
    client.post(f"{API}backends/", {"name": "cheap", "provider": "openai"})
    client.post(f"{API}agents/", {"name": "clerk"})
    client.post(f"{API}agents/", {"name": "boss", "delegations": [{"agent": "clerk", "backend": "cheap"}]})
    assert "warnings" in client.patch(f"{API}agents/boss/", {"is_active": False}).json()
    warnings = client.patch(f"{API}backends/cheap/", {"provider": "anthropic"}).json()["warnings"]
    assert ["boss" in each for each in warnings] == [True]


def test_switching_on_and_clearing_groups_give_no_warning_that_they_stay(client):
    Group.objects.create(name="g")
    client.post(f"{API}agents/", {"name": "a", "is_active": False, "groups": ["g"], "granted_groups": ["g"]})
    assert client.put(f"{API}agents/a/", {"is_active": None}).json()["error"]["code"] == "invalid"
    answer = client.patch(f"{API}agents/a/", {"is_active": True, "groups": None, "granted_groups": None}).json()
    assert (answer["warnings"], answer["definition"]) == ([], {"name": "a", "kind": "tool_calling"})
    assert not AgentDefinition.objects.get(name="a").groups.exists()
