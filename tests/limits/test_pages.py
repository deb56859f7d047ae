"""Limits in the admin, and refusals in the API and on the pages."""

import pytest

from agents_app import accounts, runs
from agents_app.models import AccountLimit, Run

LIST = "/admin/agents_app/accountlimit/"


def test_a_limit_is_added_shown_with_its_spend_raised_and_deleted(helper, admin_client, alerts):
    runs.run(helper, "Go", account="org")
    assert admin_client.post(f"{LIST}add/", {"account": "org", "period": "month", "max_cost": "1"}).status_code == 302
    assert alerts == [("month", 80), ("month", 100)]
    page = admin_client.get(LIST).text
    assert "Used up" in page
    assert "$1.00 of $1.00" in page
    url = f"{LIST}{AccountLimit.objects.get().pk}/"
    assert "$1.00 of $1.00" in admin_client.post(f"{url}change/", {}).text
    assert admin_client.post(f"{url}change/", {"max_cost": "40", "max_tokens": "400000"}).status_code == 302
    page = admin_client.get(f"{url}change/").text
    assert [each for each in ('value="40"', "25%", "100,000 of 400,000") if each not in page] == []
    admin_client.post(f"{url}delete/", {"post": "yes"})
    assert not AccountLimit.objects.exists()


@pytest.mark.parametrize(
    ("typed", "said"),
    [
        ({"max_cost": ""}, "Give a cost, a number of tokens or both."),
        ({"max_cost": "-1"}, "greater than or equal to 0"),
        ({"account": "a\tb"}, "An account is a key"),
        ({"account": "taken"}, "already exists"),
    ],
)
def test_the_form_explains_a_bad_limit(admin_client, typed, said):
    accounts.set_limit("taken", max_cost=1)
    page = admin_client.post(f"{LIST}add/", {"account": "org", "period": "month", "max_cost": "1", **typed})
    assert said in page.text
    assert AccountLimit.objects.count() == 1


def test_limits_are_hidden_from_someone_who_may_not_see_every_run(client, person):
    accounts.set_limit("org", max_cost=1)
    own = [f"{verb}_accountlimit" for verb in ("view", "add", "change", "delete")]
    row = f"{AccountLimit.objects.get().pk}/"
    for permissions, status in ((own, 403), (["view_run"], 403), ([*own, "view_run"], 200)):
        client.force_login(person(*permissions, is_staff=True))
        assert {client.get(LIST + path).status_code for path in ("", "add/", f"{row}change/", f"{row}delete/")} == {
            status
        }


def org_of(user):
    return "org"


def test_a_start_is_refused_as_a_429_and_in_plain_words(helper, admin_client, admin_user, settings):
    settings.AGENTS = {"ACCOUNT_HOOK": org_of}
    stopped = runs.start(helper, "Go", user=admin_user)
    accounts.set_limit("org", max_cost=0)
    assert runs.finish(stopped).error_code == "account_limit"
    body = {"agent": "helper", "task": "Go"}
    for path, sent in (("", body), (f"{stopped.pk}/resume/", {}), (f"{stopped.pk}/branch/", {"step": 1})):
        response = admin_client.post(f"/api/v1/runs/{path}", sent, content_type="application/json")
        assert (response.status_code, response.json()["error"]["code"]) == (429, "account_limit")
        assert int(response["Retry-After"]) > 0
    for path, sent in (("", body), (f"{stopped.pk}/resume/", {}), (f"{stopped.pk}/steps/1/branch/", {})):
        page = admin_client.post(f"/runs/{path}", sent)
        assert (page.status_code, "has used up its limit of $0 a month" in page.text) == (429, True), path
    assert Run.objects.count() == 1
