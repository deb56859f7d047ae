"""An Authorization header that is not understood is a 401, and never acts as whoever is logged in."""

import pytest
from django.contrib.auth.models import User
from rest_framework.authtoken.models import Token

from agents_app import runs
from agents_app.models import Run
from tests.support.files import GIF

RUNS = "/api/v1/runs/"


@pytest.mark.parametrize(
    "header", ["{}", "Tokn {}", "Token: {}", "Token {} x", "Token", "Bearer", "Basic {}", "Bearer wrong", "Token é\0"]
)
def test_a_header_that_is_not_understood_is_refused_beside_a_session(admin_client, person, agent, llm, header):
    sent = {"Authorization": header.format(Token.objects.create(user=person("add_run")).key)}
    body = {"agent": agent().name, "task": "Go"}

    refusals = [admin_client.get(RUNS, headers=sent), admin_client.post(RUNS, body, "application/json", headers=sent)]

    assert [each.status_code for each in refusals] == [401, 401]
    assert ("not understood" in refusals[0].json()["error"]["message"]) == (header != "Bearer wrong")
    assert not Run.objects.exists()


def test_a_token_wins_over_the_session(admin_client, person, agent, llm):
    key = Token.objects.create(user=(user := person("add_run"))).key
    body = {"agent": agent().name, "task": "Go"}
    admin_client.post(RUNS, body, "application/json", headers={"Authorization": f"Bearer {key}"})
    assert Run.objects.get().owner == user


@pytest.mark.parametrize("header", ["Bearer theirs", "Basic dXNlcjpwYXNz"])
def test_our_pages_work_behind_a_login_proxy_that_adds_its_own_header(admin_client, client, agent, llm, header):
    run = runs.run(agent(), "Go", files=[GIF])
    paths = [f"{RUNS}{run.pk}/events/", f"{RUNS}{run.pk}/files/{run.files[0]['attachment']}/", "/api/v1/schema/"]
    for who, status in ((admin_client, 200), (client, 401)):
        assert [who.get(path, headers={"Authorization": header}).status_code for path in paths] == [status] * 3
    assert admin_client.post("/mcp", headers={"Authorization": header}).status_code == 401


def hosts_own_tokens(get_response):
    def middleware(request):
        if name := request.headers.get("Authorization", "").removeprefix("Bearer jwt-of-"):
            request.user = User.objects.get(username=name)
        return get_response(request)

    return middleware


def test_a_header_that_the_hosts_own_middleware_reads_is_left_to_it(client, person, settings):
    settings.MIDDLEWARE = [*settings.MIDDLEWARE, f"{__name__}.hosts_own_tokens"]
    assert client.get(RUNS, headers={"Authorization": f"Bearer jwt-of-{person().username}"}).status_code == 200
