"""Who is shown a run's object and context, and the inline on the host's own admin page."""

import pytest
from bs4 import BeautifulSoup
from django.db import connection
from django.test.utils import CaptureQueriesContext

from agents_app import runs
from agents_app.admin import RunsInline
from agents_app.models import Run
from tests.shop.models import Order
from tests.support.forms import as_shown, text_of

from . import host

pytestmark = pytest.mark.urls("tests.context.whole_site")


def listed(response):
    return BeautifulSoup(response.text, "html.parser").select("#agent-runs-group tbody tr")


@pytest.mark.parametrize(
    ("permissions", "status", "sees"),
    [
        ([], "open", set()),
        (["view_order"], "open", {"key", "name"}),
        (["view_order"], "paid", {"key"}),
        (["view_run"], "open", {"key", "context"}),
    ],
)
def test_seeing_a_run_gives_no_right_to_its_object_or_context(
    agent, llm, order, person, client, api, permissions, status, sees
):
    Order.objects.update(status=status)
    client.force_login(user := person("add_run", *permissions, is_staff=True))
    run = runs.run(agent(), "Go", user=user, about=order, context={"plan": "hidden-plan"})
    signs = {"key": f"order {order.pk}", "name": "Secret teapot", "context": "hidden-plan"}
    for path in (run.get_absolute_url(), f"/admin/agents_app/run/{run.pk}/change/"):
        page = client.get(path)
        assert {name for name, sign in signs.items() if sign in page.text} == sees, path
        assert (f"/desk/shop/order/{order.pk}/change/" in page.text) == ("name" in sees)
    detail, listing = api(user).get(f"/api/v1/runs/{run.pk}/"), api(user).get("/api/v1/runs/")
    about = {"type": "shop.order", "id": str(order.pk)} if sees else None
    assert (detail.json()["about"], listing.json()["results"][0]["about"]) == (about, about)
    assert not any(signs[name] in each.text for each in (detail, listing) for name in ("name", "context"))


def test_a_deleted_object_is_named_as_such(agent, llm, order, admin_client):
    run = runs.run(agent(), "Go", about=order)
    Order.objects.all().delete()
    assert f"about order {order.pk} (deleted)" in text_of(admin_client.get(run.get_absolute_url()))


@pytest.mark.parametrize(("name", "shown"), [("Order #{}", "Order #{}"), ("Order {}0", "order {0}: Order {0}0")])
def test_a_name_that_holds_the_type_and_key_stands_alone(agent, llm, order, admin_client, monkeypatch, name, shown):
    monkeypatch.setattr(Order, "__str__", lambda self: name.format(self.pk))
    run = runs.start(agent(), "Go", about=order)
    assert f"about {shown.format(order.pk)}" in text_of(admin_client.get(run.get_absolute_url()))


def test_the_inline_gives_each_field_of_an_answer_a_line(agent, llm, order, admin_client):
    runs.run(agent(), "Go", about=order)
    Run.objects.update(output={"reply": "Long " * 99, "note": "<i>So</i> [src-bcdfghjk].", **dict.fromkeys("abcd", 1)})
    [row] = listed(admin_client.get(f"/desk/shop/order/{order.pk}/change/"))
    reply, *rest = row.select("td")[3].strings
    assert (reply[:12], len(reply), rest) == ("reply: Long ", 120, ["note: <i>So</i>.", "a: 1", "b: 1", "c: 1", "…"])


def test_the_inline_lists_the_latest_visible_runs_with_few_queries(agent, llm, order, person, client, monkeypatch):
    monkeypatch.setattr(RunsInline, "max_shown", 3)
    client.force_login(user := person("view_order", is_staff=True))
    helper, path, counts = agent(), f"/desk/shop/order/{order.pk}/change/", []
    runs.start(helper, "Someone else's", user=person(), about=order)
    runs.start(helper, "About nothing", user=user)
    assert "no runs about this" in client.get(path).text
    for number in range(5):
        last = runs.start(helper, f"<i>Task {number}</i>", user=user, about=order)
        with CaptureQueriesContext(connection) as queries:
            page = client.get(path)
        counts.append(len(queries))
    assert [row.select("td")[2].text for row in listed(page)] == [f"<i>Task {number}</i>" for number in (4, 3, 2)]
    assert (listed(page)[0].a["href"], counts[0], counts[2]) == (last.get_absolute_url(), counts[1], counts[4])
    assert "The latest 3 of 5 runs." in page.text


@pytest.mark.urls("tests.context.host")
def test_the_inline_never_blocks_a_save_or_a_delete(agent, llm, order, admin_client):
    assert host.site.check(None) == []
    helper, path = agent(), f"/desk/shop/order/{order.pk}/change/"
    form = as_shown(admin_client, path)
    runs.start(helper, "Started while the form was open", about=order)
    assert len(listed(admin_client.post(path, form | {"item": ""}))) == 1
    assert admin_client.post(path, form | {"item": "", "_saveasnew": "1"}).status_code == 200
    for where, extra in ((path, {}), (path, {"_saveasnew": "1"}), ("/desk/shop/order/add/", {})):
        assert admin_client.post(where, form | {"item": "Pan"} | extra).status_code == 302
    assert [each.item for each in Order.objects.all()] == ["Pan"] * 3
    assert "Agent runs" not in admin_client.get("/desk/shop/order/add/").text
    assert admin_client.post(path.replace("change", "delete"), {"post": "yes"}).status_code == 302
    assert (Order.objects.count(), Run.objects.get().about) == (2, None)
