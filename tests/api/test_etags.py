"""ETag and If-Match on agents, tools and backends."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from django.contrib.auth.models import Group
from django.db import connections

from agents_app.models import AgentDefinition, Delegation, ToolDefinition

API = "/api/v1/"
TOOL = {"connection": "tools", "method": "GET", "path": "/"}
BODIES = {"agents/spare/": {}, "tools/spare/": TOOL, "backends/spare/": {}}


@pytest.fixture
def client(api, person, load, llm):
    load(
        """
        backend.base_url = "http://127.0.0.1:1"
        tools = [{ name = "spare", method = "GET", path = "/" }, { name = "look", method = "GET", path = "/" }]
        delegation_backends = [{ name = "spare" }]
        agents = [
            { name = "spare" },
            { name = "clerk" },
            { name = "boss", tools = ["look"], delegations = [{ agent = "clerk" }] },
        ]
        """
    )
    return api(person(is_superuser=True))


def matching(tag):
    return {"headers": {"If-Match": tag}}


@pytest.mark.parametrize("path", BODIES)
@pytest.mark.parametrize("method", ["put", "patch", "delete"])
def test_a_write_with_a_stale_tag_is_refused(client, path, method):
    stale = client.get(API + path)["ETag"]
    fresh = client.patch(API + path, {"description": "Theirs"}, **matching(stale))["ETag"]
    write = getattr(client, method)

    refused = write(API + path, {**BODIES[path], "description": "Mine"}, **matching(stale))

    assert (refused.status_code, refused.json()["error"]["code"]) == (412, "precondition_failed")
    assert (client.get(API + path)["ETag"], client.get(API + path).json()["description"]) == (fresh, "Theirs")
    assert write(API + path, BODIES[path], **matching(fresh)).status_code == (204 if method == "delete" else 200)


@pytest.mark.parametrize(
    ("header", "status"),
    [("*", 200), ('"x", "{}"', 200), ('W/"{}"', 200), ('"{}-gzip"', 200), ("{}", 200)]
    + [(header, 412) for header in ('"x", W/"y"', "", '"*"', '"{}0"', '"', "é")],
)
def test_the_forms_of_if_match(client, header, status):
    tag = client.get(f"{API}agents/boss/")["ETag"].strip('"')
    assert client.patch(f"{API}agents/boss/", {"max_steps": 3}, **matching(header.format(tag))).status_code == status


def test_the_tag_works_behind_compression_and_conditional_gets(client, settings):
    added = ["django.middleware.gzip.GZipMiddleware", "django.middleware.http.ConditionalGetMiddleware"]
    settings.MIDDLEWARE = [*added, *settings.MIDDLEWARE]
    AgentDefinition.objects.update(description="Long. " * 200)
    tag = client.get(f"{API}agents/boss/", headers={"Accept-Encoding": "gzip"})["ETag"]
    assert (tag[:2], client.get(f"{API}agents/boss/", headers={"If-None-Match": tag}).status_code) == ("W/", 304)
    assert client.patch(f"{API}agents/boss/", {"max_steps": 3}, **matching(tag)).status_code == 200


def test_the_tag_follows_everything_that_a_write_could_undo(client):
    boss, group = AgentDefinition.objects.get(name="boss"), Group.objects.create(name="support")
    tags = [client.get(f"{API}agents/boss/")["ETag"]]
    assert client.put(f"{API}agents/boss/", client.get(f"{API}agents/boss/").json()["definition"])["ETag"] == tags[0]
    for change in (
        lambda: AgentDefinition.objects.update(is_active=False),
        lambda: Delegation.objects.update(requires_approval=True),
        lambda: ToolDefinition.objects.filter(name="look").update(name="renamed"),
        lambda: boss.groups.add(group),
        lambda: boss.granted_groups.add(group),
        boss.tools.clear,
    ):
        change()
        tags.append(client.get(f"{API}agents/boss/")["ETag"])
    assert len(set(tags)) == len(tags)


def test_a_new_definition_comes_with_its_tag(client):
    assert client.post(f"{API}agents/", {"name": "new"}, **matching('"x"')).status_code == 412
    assert client.post(f"{API}agents/", {"name": "new"})["ETag"] == client.get(f"{API}agents/new/")["ETag"]


def test_permission_and_existence_are_checked_before_the_tag(client, api, person):
    assert api(person("view_agentdefinition")).delete(f"{API}agents/spare/", **matching('"x"')).status_code == 403
    assert client.delete(f"{API}agents/nobody/", **matching('"x"')).status_code == 404


def test_of_several_writes_with_one_tag_exactly_one_lands(client, api, person):
    tag, together = client.get(f"{API}tools/spare/")["ETag"], threading.Barrier(4)

    def send(each, number):
        together.wait()
        try:
            return each.patch(f"{API}tools/spare/", {"description": str(number)}, **matching(tag)).status_code
        finally:
            connections.close_all()

    with ThreadPoolExecutor(4) as pool:
        statuses = list(pool.map(send, [api(person(is_superuser=True)) for _ in range(4)], range(4)))
    assert sorted(statuses) == [200, 412, 412, 412]
    assert ToolDefinition.objects.get(name="spare").description == str(statuses.index(200))


@pytest.mark.parametrize("kind", ["agents", "tools", "backends"])
def test_the_schema_describes_both_headers(client, kind):
    routes = client.get(f"{API}schema/").json()["paths"][f"/{kind}/{{name}}/"]
    assert "ETag" in routes["get"]["responses"]["200"]["headers"]
    for method in ("put", "patch", "delete"):
        assert "If-Match" in [each["name"] for each in routes[method]["parameters"]]
        assert "412" in routes[method]["responses"]


def test_a_faulty_definition_is_switched_off_and_a_grant_is_lifted_with_null(client):
    Group.objects.create(name="service")
    assert client.patch(f"{API}agents/clerk/", {"granted_groups": ["service"]}).json()["definition"]["granted_groups"]
    assert "granted_groups" not in client.patch(f"{API}agents/clerk/", {"granted_groups": None}).json()["definition"]
    ToolDefinition.objects.update(method="")
    assert client.patch(f"{API}tools/look/", {"is_active": False}).json()["is_active"] is False
