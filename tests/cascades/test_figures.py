"""A cascade's figures in the admin and the API, and putting one back in use."""

from datetime import timedelta

import pytest
from django.contrib.admin.models import LogEntry
from django.utils import timezone

from agents_app import runs
from agents_app.admin.base import admin_url
from agents_app.models import AgentDefinition, CascadeCall, CascadePause, Delegation, DelegationBackend
from tests.support.wire import use

from .conftest import FULL, HAIKU, MINI, says
from .test_pages import soup, words

# The dollars of one request.
FULL_COST, DRAFTS_COST = 0.00035, 0.000171
API, LIST = "/api/v1/backends/thrifty/", "/admin/agents_app/delegationbackend/"


@pytest.fixture
def serve(llm):
    """Serve calls whose drafts say "a" and `second`, and whose full model follows this script."""

    def serve(count, second="a", full=(), **options):
        llm.script(says("a"), model=MINI)
        llm.script(says(second), model=HAIKU)
        llm.script(*(full or [says("a")]), model=FULL)
        return [runs.run("sorter", "Sort", **{"backend": "thrifty", **options}) for _ in range(count)]

    return serve


def backend_page():
    return admin_url(DelegationBackend.objects.get(name="thrifty"))


def agent_page(name):
    return admin_url(AgentDefinition.objects.get(name=name))


def figures(client, route=API):
    [found] = client.get(f"{route}cascades/").json()["results"]
    return found


def test_the_saving_is_net_of_all_drafts(thrifty, serve, admin_client):
    thrifty()
    serve(3)
    serve(1, second="b")

    found = figures(admin_client)

    assert [found[key] for key in ("agent", "calls", "accepted", "escalated", "interval")] == ["sorter", 4, 3, 1, None]
    assert found["saving"] == pytest.approx(3 * FULL_COST - 4 * DRAFTS_COST)
    assert found["full_cost"] == pytest.approx(4 * FULL_COST)
    assert figures(admin_client, "/api/v1/agents/boss/") == found
    for page in (backend_page(), agent_page("boss")):
        shown = words(soup(admin_client, page).select_one("#cascades"))
        assert "Accepted 75% of 4 calls. 25% escalated, 0% bypassed" in shown
        assert "Estimated saving $0.000366 26% of the $0.0014" in shown


def test_a_loss_is_shown_with_the_audits_that_caused_it(thrifty, serve, admin_client):
    thrifty("audit = 1")
    serve(3)
    serve(1, full=[says("b")])

    shown = words(soup(admin_client, backend_page()).select_one("#cascades"))

    assert "Audited agreement 75% 3 of 4 audits. 95% interval: 30% to 95%" in shown
    assert "Estimated saving -$0.000684 -48.9% of the $0.0014" in shown


def test_ten_audits_calibrate_the_estimate(thrifty, serve, admin_client):
    thrifty("audit = 1")
    twice_the_work = [use("look"), says("a")]
    serve(9, full=twice_the_work)
    assert figures(admin_client)["calibration"] is None

    serve(1, full=twice_the_work)
    thrifty("audit = 0")
    serve(2)

    found = figures(admin_client)
    assert (found["calibration"], found["avoided_cost"]) == pytest.approx((2, 12 * 2 * FULL_COST))


@pytest.mark.parametrize("unpriced", [MINI, FULL])
def test_the_saving_is_unknown_if_a_model_has_no_price(thrifty, llm, admin_client, unpriced):
    thrifty()
    first, model = ("mystery", FULL) if unpriced == MINI else (MINI, "mystery")
    DelegationBackend.objects.filter(name="thrifty").update(model=model, cascade={"first": [{"model": first}]})
    llm.script(says("a"))
    runs.run("sorter", "Sort", backend="thrifty")

    assert (figures(admin_client)["saving"], figures(admin_client)["saving_share"]) == (None, None)
    assert "Estimated saving unknown" in words(soup(admin_client, backend_page()))


def test_figures_are_of_the_period_the_present_cascade_and_the_runs_that_one_may_see(thrifty, serve, person, client):
    thrifty()
    client.force_login(user := person("view_delegationbackend"))
    old, _ = serve(2, user=user)
    serve(1)
    CascadeCall.objects.filter(run=old).update(created_at=timezone.now() - timedelta(days=31))

    assert figures(client)["calls"] == 1
    assert client.get(f"{API}cascades/?days=40").json()["results"][0]["calls"] == 2
    assert client.get(f"{API}cascades/?days=0").status_code == 400
    thrifty("min_agreement = 0.5")
    assert client.get(f"{API}cascades/").json()["results"] == []


@pytest.fixture
def paused(thrifty, serve):
    thrifty("audit = 1")
    serve(4, full=[says("b")])
    return CascadePause.objects.get()


def press(client, page):
    form = page.select_one(f"form#{page.select_one('.pause button')['form']}")
    return client.post(form["action"], {"pause": form.select_one("[name=pause]")["value"]}, follow=True)


@pytest.mark.parametrize("where", ["list", "backend", "sorter", "boss"])
def test_staff_are_shown_a_pause_and_end_it_once(paused, serve, admin_client, where):
    address = LIST if where == "list" else backend_page() if where == "backend" else agent_page(where)
    page = soup(admin_client, address)
    assert "The cascade “thrifty” stands aside for “sorter”" in words(page.select_one(".pause"))

    assert "is back in use" in press(admin_client, page).text
    assert serve(1)[0].cascade["outcome"] == "accepted"
    assert soup(admin_client, address).select(".pause") == []

    serve(6, full=[says("b")])
    assert "had already ended" in press(admin_client, page).text
    assert CascadePause.objects.filter(ended_at=None).count() == 1
    assert [entry.change_message for entry in LogEntry.objects.all()] == ['Put the cascade back in use for "sorter".']


def test_only_those_who_may_change_it_can_put_it_back(paused, person, client):
    client.force_login(person("view_delegationbackend", "view_agentdefinition", "view_run", is_staff=True))

    page = soup(client, backend_page())
    addresses = [each.replace("change/", "put-back/") for each in (backend_page(), agent_page("sorter"))]
    refusals = [client.post(each, {"pause": paused.pk}).status_code for each in (*addresses, f"{API}put-back/")]

    assert (len(page.select(".pause")), page.select(".pause button"), refusals) == (1, [], [403] * 3)
    assert CascadePause.objects.get().ended_at is None


def test_the_api_puts_a_cascade_back(paused, admin_client):
    def put_back(**body):
        return admin_client.post(f"{API}put-back/", body, content_type="application/json").json()["ended"]

    shown = figures(admin_client)["stands_aside"]

    assert shown["reason"] == paused.reason
    assert [put_back(agent="boss"), put_back(), put_back()] == [[], [shown], []]
    assert figures(admin_client)["stands_aside"] is None


def test_an_edited_cascade_no_longer_stands_aside(paused, thrifty, admin_client):
    thrifty("min_agreement = 0.5")

    for address in (LIST, backend_page(), agent_page("sorter"), agent_page("boss")):
        assert soup(admin_client, address).select(".pause") == []


@pytest.mark.parametrize("agent", ["sorter", "boss"])
def test_an_inline_cascade_is_on_its_agents_page(thrifty, serve, llm, admin_client, agent):
    thrifty()
    inline = {"cascade": {"first": [{"model": MINI}, "haiku"], "audit": 1}}
    if agent == "boss":
        Delegation.objects.update(backend=None, inline_backend=inline)
    else:
        AgentDefinition.objects.filter(name="sorter").update(default_backend=inline)
    serve(0, full=[says("b")])
    llm.script(use("sorter", task="Sort"), "Done", model="boss")
    for _ in range(5):
        runs.run(agent, "Sort")

    page = soup(admin_client, agent_page(agent))

    assert "on an inline cascade (stands aside) Accepted 80% of 5 calls. 0% escalated, 20% bypassed" in words(page)
    assert "is back in use" in press(admin_client, page).text


def test_the_webhook_form_offers_the_alert(admin_client):
    assert soup(admin_client, "/admin/agents_app/webhook/add/").select("input[name=on_cascade]")
