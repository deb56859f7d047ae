import asyncio

import httpx2
import pytest
from django.core.asgi import get_asgi_application
from django.core.files.uploadedfile import SimpleUploadedFile
from django.db import OperationalError, connection
from django.utils import timezone

from agents_app import limits, runs
from agents_app.api import paging
from agents_app.asgi import limit_bodies
from agents_app.models import Run

RUNS, GO = "/api/v1/runs/", {"agent": "helper", "task": "Go"}


@pytest.fixture
def user(person, llm, agent):
    agent()
    return person("add_run")


def test_writes_are_limited_per_user_and_minute_and_reads_are_not(api, person, user, settings, monkeypatch):
    settings.AGENTS = {"WRITES_PER_MINUTE": 2}
    monkeypatch.setattr(limits, "_WINDOW", 10**9)
    (client := api(user)).force_login(user)
    assert [client.post(RUNS, GO).status_code for _ in range(2)] == [202, 202]

    refused = client.post(RUNS, GO)

    assert (refused.status_code, refused.json()["error"]["code"]) == (429, "throttled")
    assert int(refused["Retry-After"]) > 0
    assert client.post("/runs/", GO, format="multipart").status_code == 429
    assert (client.get(RUNS).status_code, api(person("add_run")).post(RUNS, GO).status_code) == (200, 202)


def test_unfinished_runs_are_limited_per_user_but_a_repeat_is_still_answered(api, person, user, settings):
    settings.AGENTS = {"MAX_ACTIVE_RUNS": 1}
    client, key = api(user), {"Idempotency-Key": "k"}
    first = client.post(RUNS, GO, headers=key).json()["id"]

    refused = client.post(RUNS, GO)

    assert (refused.status_code, refused.json()["error"]["code"]) == (429, "too_many_runs")
    assert client.post(RUNS, GO, headers=key).json()["id"] == first
    assert api(person("add_run")).post(RUNS, GO).status_code == 202
    client.post(f"{RUNS}{first}/cancel/")
    assert client.post(RUNS, GO).status_code == 202


@pytest.mark.parametrize(("count", "said"), [(11, "at most 10 files"), (101, "NUMBER_FILES")])
def test_too_many_files_are_refused(api, user, count, said):
    files = [SimpleUploadedFile("a.gif", b"GIF89a") for _ in range(count)]
    response = api(user).post(RUNS, {**GO, "files": files}, format="multipart")
    assert (response.status_code, said in response.json()["error"]["message"]) == (400, True)
    assert not Run.objects.exists()


@pytest.mark.parametrize("stated", [True, False])
def test_under_asgi_a_huge_body_is_refused_before_it_has_arrived(stated):
    sent = []

    async def body():
        for _ in range(100):
            sent.append(1)
            yield b"x" * 100

    async def post():
        transport = httpx2.ASGITransport(limit_bodies(get_asgi_application(), 250))
        async with httpx2.AsyncClient(transport=transport, base_url="http://127.0.0.1") as client:
            return await client.post(RUNS, content=body(), headers={"Content-Length": "10000"} if stated else {})

    response = asyncio.run(post())
    assert (response.status_code, response.json()["error"]["code"], len(sent)) == (413, "too_large", 0 if stated else 3)


def every_page(client, url):
    pages = []
    while url:
        page = client.get(url).json()
        pages.append([each["id"] for each in page["results"]])
        url = page["next"]
    return pages


@pytest.mark.parametrize("same_time", [False, True])
def test_a_page_ends_early_at_its_size_in_bytes_and_next_continues_it(api, user, woken, monkeypatch, same_time):
    monkeypatch.setattr(paging, "MAX_PAGE_BYTES", 25_000)
    monkeypatch.setattr(paging, "_ROWS_PER_QUERY", 2)
    for size in (5000, 5000, 50_000, 5000, 5000, 5000):
        runs.start("helper", "é" * size, user=user)
    newest_first = [str(pk) for pk in Run.objects.values_list("pk", flat=True)]
    if same_time:
        Run.objects.update(created_at=timezone.now())

    pages = every_page(api(user), RUNS)

    listed = [pk for page in pages for pk in page]
    assert sorted(listed) == sorted(newest_first)
    assert sorted(map(len, pages)) == [1, 1, 2, 2]
    assert same_time or listed == newest_first


@pytest.mark.parametrize("table", ["authtoken_token", "agents_app_"])
@pytest.mark.parametrize("path", [RUNS, "/api/v1/agents/", "/api/v1/approvals/", "/mcp"])
def test_a_database_that_is_down_is_a_json_503(api, user, path, table):
    def refuse(execute, sql, *rest):
        if table in sql:
            raise OperationalError("connection to server at secret-host failed")
        return execute(sql, *rest)

    client, listing = api(user), {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}
    with connection.execute_wrapper(refuse):
        response = client.post(path, listing, HTTP_ACCEPT="*/*") if path == "/mcp" else client.get(path)

    assert (response.status_code, response.json()["error"]["code"]) == (503, "unavailable")
    assert response["Retry-After"] == "5"
    assert "secret-host" not in response.text
