"""The ledger by account."""

from datetime import timedelta
from decimal import Decimal

import pytest
from django.utils import timezone

from agents_app import InvalidRequest, accounts, delegate_to, runs
from agents_app.models import Run
from agents_app.runtime.control import ledger_totals, prune
from tests.support.wire import use

pytestmark = pytest.mark.usefixtures("priced", "woken")


@pytest.mark.parametrize("is_folded", [False, True])
def test_usage_is_kept_apart_by_account_and_outlives_the_runs(llm, agent, usage, person, client, is_folded):
    llm.script(use("clerk", task="Look"), "Done.", model="big")
    boss, user = agent(model="big", delegations=[delegate_to(agent("clerk", model="small"))]), person()
    runs.run(boss, "Go", account="org:1", user=user)
    if is_folded:
        ledger_totals.settle()
    for account in ("org:1", "org:2", None):
        runs.run("clerk", "Go", account=account)
    if is_folded:
        assert sum(prune.prune(timezone.now())) == 4
    one = (1, 0, 100, 10, 0.00012)
    assert usage("account") == {None: one, "org:1": (3, 0, 400, 40, 0.00284), "org:2": one}
    assert usage("account", agent="clerk")["org:1"] == (2, 0, 200, 20, 0.00024)
    assert usage("model")["openai:small"] == (4, 0, 400, 40, 0.00048)
    client.force_login(user)
    assert usage("account", client) == {"org:1": (2, 0, 300, 30, 0.00272)}
    spent = accounts.usage("org:1")
    assert (spent.requests, spent.input_tokens, spent.output_tokens, spent.cost) == (4, 400, 40, Decimal("0.00284"))
    assert accounts.usage("org:3").cost == 0


def test_usage_counts_from_a_day_or_a_moment(llm, agent, days_ago):
    days_ago(3)
    runs.run(agent(model="small"), "Go", account=7)
    days_ago(0)
    runs.run(agent("unpriced"), "Go", account=7)
    moment = timezone.now()
    runs.run("helper", "Go", account=7)
    starts = (None, timezone.localdate() - timedelta(days=1), moment, timezone.make_naive(moment), timezone.now())
    found = [(each.input_tokens, each.cost) for each in (accounts.usage("7", start) for start in starts)]
    assert found == [(300, None), (200, None), (100, Decimal("0.00012")), (100, Decimal("0.00012")), (0, 0)]
    assert accounts.usage(7).known_cost == Decimal("0.00024")


@pytest.mark.parametrize(
    ("arguments", "said"), [([""], "Name an account"), ([None], "An account is a key"), (["a", "May"], "a date")]
)
def test_a_bad_question_is_explained(arguments, said):
    with pytest.raises(InvalidRequest, match=said):
        accounts.usage(*arguments)


def test_the_page_groups_by_account_and_links_to_its_runs(llm, agent, admin_client):
    helper = agent(model="small")
    for account in ("<b>&co", "org:2", None):
        runs.run(helper, "Go", account=account)
    page = admin_client.get("/admin/agents_app/usage/", {"by": "account", "sort": "key"})
    assert [row["label"] for row in page.context["rows"]] == ["(none)", "<b>&co", "org:2"]
    assert "<b>&co" not in page.text
    for row, account in zip(page.context["rows"], ("", "<b>&co", "org:2"), strict=True):
        link = row["cells"].split('"')[1].replace("&amp;", "&")
        assert list(admin_client.get(link).context["cl"].result_list) == [Run.objects.get(account=account)]
