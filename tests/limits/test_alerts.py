import base64
from datetime import timedelta

import pytest
from django.db import connection, transaction
from django.utils import timezone
from standardwebhooks import Webhook as Verifier

from agents_app import accounts, runs, webhooks
from agents_app.models import AccountLimit, Delivery, Webhook
from agents_app.runtime.control import prune
from agents_app.runtime.infra import background
from agents_app.runtime.state.account_limits import reservations, standing
from tests.support.loopback import until
from tests.support.runs import work_off

SECRET = f"whsec_{base64.b64encode(b'k' * 32).decode()}"


def spend(dollars):
    for _ in range(dollars):
        runs.start("helper", "Go", account="org")
    work_off()


def test_each_alert_fires_once_and_again_only_after_a_raise_or_in_a_new_period(helper, alerts, monkeypatch):
    def news():
        found, alerts[:] = [percent for _, percent in alerts], []
        return found

    accounts.set_limit("org", max_cost=5, period="day")
    spend(3)
    assert news() == []
    spend(1)
    assert news() == [80]
    spend(3)
    assert news() == [100]
    for most in (5, 4, 6):
        accounts.set_limit("org", max_cost=most, period="day")
    assert news() == []
    spend(1)
    assert news() == [100]
    accounts.set_limit("org", max_cost=8, period="day")
    spend(1)
    assert news() == [80]
    tomorrow = timezone.now() + timedelta(days=1, hours=1)
    monkeypatch.setattr(timezone, "now", lambda: tomorrow)
    accounts.set_limit("org", max_cost=1, period="day")
    spend(1)
    assert news() == [80, 100]


def test_a_limit_below_the_spend_alerts_when_it_is_committed(helper, alerts):
    spend(1)
    with transaction.atomic():
        accounts.set_limit("org", max_tokens=5)
        transaction.set_rollback(True)
    assert (alerts, AccountLimit.objects.count()) == ([], 0)
    accounts.set_limit("org", max_tokens=5)
    assert alerts == [("month", 80), ("month", 100)]


@pytest.mark.parametrize("rolls_back", [False, True])
def test_a_host_can_set_a_limit_and_cancel_while_an_alert_is_due(helper, alerts, in_flight, caplog, rolls_back):
    if connection.vendor != "postgresql":
        pytest.skip("SQLite has one writer at a time.")

    def is_worker_waiting():
        with connection.cursor() as cursor:
            cursor.execute("SELECT 1 FROM pg_locks WHERE NOT granted")
            return cursor.fetchone()

    accounts.set_limit("org", max_cost=1)
    reply = in_flight(run := runs.start(helper, "Go", account="org"))
    with transaction.atomic():
        accounts.set_limit("org", max_cost=0)
        replying = background.spawn("reply", reply)
        until(is_worker_waiting)
        runs.cancel(run)
        transaction.set_rollback(rolls_back)
    replying.join()
    assert (alerts, "deadlock" in caplog.text) == ([("month", 80), ("month", 100)], False)


@pytest.fixture
def receiver(loopback, monkeypatch, transactional_db):
    server = loopback(lambda seen: {})
    monkeypatch.setenv("AGENTS_SECRET_HOOK", SECRET)
    shared = {"url": server.url, "secret": "${AGENTS_SECRET_HOOK}", "on_finish": False}
    Webhook.objects.create(name="asked", on_limit=True, **shared)
    Webhook.objects.create(name="did not ask", **shared)
    return server


def test_only_a_webhook_that_asks_gets_alerts_and_they_outlast_the_run(helper, receiver, admin_client, client, person):
    accounts.set_limit("org", max_cost=1.25, period="day")
    spend(1)
    list(prune.prune(timezone.now()))
    webhooks.send_due()
    [message] = [Verifier(SECRET).verify(seen.content, seen.headers) for seen in receiver.requests]
    assert message["type"] == "account.limit_alert"
    assert message["data"] == {
        **{"account": "org", "percent": 80, "period": "day", "max_cost": 1.25, "max_tokens": None},
        **{"cost": 1, "tokens": 100_000, "resets_on": str(timezone.localdate() + timedelta(days=1))},
    }
    url = f"/admin/agents_app/delivery/{Delivery.objects.get().pk}/change/"
    assert "account.limit_alert" in admin_client.get(url).text
    client.force_login(person("view_webhook", is_staff=True))
    assert client.get(url).status_code == 302
    list(prune.prune(timezone.now()))
    assert not Delivery.objects.exists()


def test_a_failure_to_call_the_line_is_only_logged(helper, monkeypatch, caplog):
    def fail(account):
        raise RuntimeError("The line is stuck.")

    accounts.set_limit("org", max_cost=1)
    monkeypatch.setattr(reservations, "call_line", fail)
    with transaction.atomic():
        reservations.settle("org", None, standing.Amount())
    assert "The line is stuck." in caplog.text
