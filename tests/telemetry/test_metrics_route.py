"""Who may read /metrics, and what it answers when it cannot be read."""

import re

import pytest
from django.db import connection
from django.urls import include, path
from rest_framework.authtoken.models import Token

from agents_app import conf
from agents_app.checks import check_settings
from tests.support.metrics import HEADERS, TOKEN, Scrape
from tests.support.site import ROOT

urlpatterns = [path("ai/", include("agents_app.urls"))]


@pytest.fixture
def token(monkeypatch):
    monkeypatch.setenv("AGENTS_METRICS_TOKEN", f"{TOKEN}\n")


@pytest.mark.parametrize("unset", [{}, {"METRICS_TOKEN": ""}, {"METRICS_TOKEN": None}])
@pytest.mark.parametrize("header", ["", "Bearer", "Bearer ", "Bearer None"])
def test_without_the_setting_nobody_may_read_them(client, settings, unset, header):
    settings.AGENTS = unset
    response = client.get("/metrics", headers={"Authorization": header})
    assert (response.status_code, "METRICS_TOKEN" in response.text) == (403, True)


@pytest.mark.parametrize(
    "header", ["", "Bearer ", TOKEN, f"Basic {TOKEN}", f"Bearer {TOKEN[:-1]}", f"Bearer {TOKEN}x", "Bearer é\0"]
)
def test_a_wrong_token_is_refused_without_a_query(client, token, header):
    response = client.get("/metrics", {"token": TOKEN}, headers={"Authorization": header})
    assert (response.status_code, response["WWW-Authenticate"]) == (401, 'Bearer realm="metrics"')


def test_the_token_and_a_login_do_not_stand_in_for_each_other(client, admin_client, admin_user, token):
    own = {"Authorization": f"Bearer {Token.objects.create(user=admin_user).key}"}
    assert admin_client.get("/metrics", headers=own).status_code == 401
    assert client.get("/api/v1/runs/", headers=HEADERS).status_code == 401


def test_a_host_that_requires_logins_serves_them_under_its_prefix(db, client, settings):
    settings.ROOT_URLCONF, settings.AGENTS = __name__, {"METRICS_TOKEN": TOKEN}
    settings.MIDDLEWARE = [*settings.MIDDLEWARE, "django.contrib.auth.middleware.LoginRequiredMiddleware"]
    response = client.get("/ai/metrics", headers={"Authorization": f"bearer  {TOKEN}"})
    assert Scrape(response).total("workers") == 0
    assert response["Content-Type"] == "text/plain; version=0.0.4; charset=utf-8"
    assert "no-store" in response["Cache-Control"]
    assert client.post("/ai/metrics", headers=HEADERS).status_code == 405


@pytest.mark.parametrize("value", ["too-short", "with a space in the middle", "é" * 20, 10**20, True])
def test_a_weak_or_unusable_token_fails_the_check_and_is_not_quoted(settings, value):
    settings.AGENTS = {"METRICS_TOKEN": value}
    [problem] = check_settings()
    assert "METRICS_TOKEN: must be 16 or more" in problem.msg
    assert str(value) not in problem.msg


def test_the_token_is_masked_like_other_secrets(token):
    assert conf.secrets().redact(f"It is {TOKEN}.") == "It is [secret]."
    assert TOKEN not in repr(conf.config())


def test_the_manual_lists_every_metric_and_its_alerts_use_no_others(db, client, token):
    text = client.get("/metrics", headers=HEADERS).text
    served = set(re.findall(r"^# TYPE (\w+)", text, re.M))
    page = (ROOT / "docs" / "metrics.md").read_text()
    assert set(re.findall(r"^\| `(agents_\w+)`", page, re.M)) == served
    alerts = re.findall(r"agents_\w+", page.partition("## Alerts")[2].partition("\n## ")[0])
    assert len(alerts) > 5
    assert {name.removesuffix("_bucket") for name in alerts} <= served


def test_a_database_that_is_not_migrated_gives_a_503(db, client, token):
    with connection.cursor() as cursor:  # The test's transaction undoes it.
        cursor.execute("DROP TABLE agents_app_metriclabel")
    response = client.get("/metrics", headers=HEADERS)
    assert (response.status_code, response.text) == (503, "The database is down or not migrated.\n")
