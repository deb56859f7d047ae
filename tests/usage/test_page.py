import csv
import io
from datetime import date, timedelta

import pytest
from bs4 import BeautifulSoup
from django.utils import timezone

from agents_app import delegate_to, runs
from agents_app.admin.usage import query
from agents_app.admin.usage_links import Scope
from agents_app.models import DelegationBackend, LedgerLine, ModelCall, Run
from tests.support.forms import text_of
from tests.support.model_server import error
from tests.support.runs import work_off
from tests.support.wire import use

from .test_booking import try_on

PAGE, RUNS = "/admin/agents_app/usage/", "/admin/agents_app/run/"


def soup(client, query=None):
    return BeautifulSoup(client.get(PAGE, query).text, "html.parser")


def table(client, **query):
    """The table's cells, by row and column."""
    found = soup(client, query).select_one("table.figures")
    titles = [cell.text for cell in found.select("thead th")[1:]]
    return {row.th.text: dict(zip(titles, row.select("td"), strict=True)) for row in found.select("tbody tr, tfoot tr")}


def listed(client, cell):
    return list(client.get(cell.a["href"]).context["cl"].queryset)


def sheet(client, **query):
    content = client.get(PAGE, query).content
    assert content.startswith(b"\xef\xbb\xbf")
    return list(csv.reader(io.StringIO(content.decode("utf-8-sig"), newline="")))


@pytest.fixture
def history(llm, agent, priced, person, days_ago, woken, settings):
    """A run that failed 40 days ago and was resumed today, with a child and a fallback, and two that failed since."""
    settings.TIME_ZONE = "Pacific/Kiritimati"
    DelegationBackend.objects.create(name="cheap", model="small")
    agent(model="big", delegations=[delegate_to(agent("child"))], fallbacks=[{"model": "spare"}])
    llm.script(use("child", task="Help"), error(401, "No."), model="big")
    llm.first(*[error(401, "No.")] * 4, *[error(402, "Pay.")] * 2)
    days_ago(40)
    old = runs.run("helper", "Old")
    days_ago(2)
    runs.run("helper", "Refused", backend="cheap", user=(owner := person("add_run", is_staff=True)))
    runs.run("helper", "Unpaid")
    days_ago(0)
    runs.resume(old)
    work_off()
    runs.run("helper", "New")
    return owner


@pytest.mark.parametrize("by", ["agent", "model", "backend", "day"])
@pytest.mark.parametrize("days", [1, 30, 90])
def test_every_figure_leads_to_exactly_its_runs(admin_client, history, by, days):
    since = query.today().toordinal() - days + 1
    for label, cells in table(admin_client, by=by, days=days).items():
        for title in ("Runs", "Failed"):
            if cells[title].text.isdigit():
                assert len(listed(admin_client, cells[title]) if cells[title].a else []) == int(cells[title].text)
        spenders = listed(admin_client, cells["Cost"])
        requests = [
            call
            for call in ModelCall.objects.filter(run__in=spenders)
            if (day := query.day_of(call.started_at)).toordinal() >= since
            if label == "Total" or label == {"model": str(call), "day": str(day)}.get(by, label)
        ]
        assert {call.run_id for call in requests} == {run.pk for run in spenders}, label
        assert str(len(requests)) == cells["Requests"].text, label
        assert str(sum(call.input_tokens for call in requests)) == cells["Tokens in"].text, label


def test_it_says_why_runs_failed_and_the_list_says_what_it_shows(admin_client, history):
    rows = soup(admin_client).select("table[aria-labelledby=failures] tbody tr")
    found = {row.th.text: [run.task for run in listed(admin_client, row.td)] for row in rows}
    assert found == {"authentication": ["Refused"], "quota_exhausted": ["Unpaid"]}
    page = admin_client.get(rows[0].a["href"])
    assert f"to {query.today()}, error authentication. Runs that were pruned" in text_of(page)
    assert len(page.context["messages"]) == 1


def test_each_run_counts_once_and_only_those_that_one_may_see(admin_client, client, history):
    rows = table(admin_client)
    assert [rows["helper"][title].text for title in ("Runs", "Failed", "Failure rate")] == ["3", "2", "67%"]
    assert [rows[name]["Cost"].text for name in ("helper", "child", "Total")] == [
        "$0.0033",
        "unknown",
        "$0.0033 + unknown",
    ]
    assert table(admin_client, days=90, by="model")["Total"]["Runs"].text == str(Run.objects.count())
    assert list(table(admin_client, days=7, agent="child")) == ["child", "Total"]
    client.force_login(history)
    assert table(client)["Total"]["Runs"].text == "1"
    assert len(sheet(client, csv="figures", by="backend")) == 2
    assert sheet(client, csv="failures")[1:] == [["authentication", "1"]]


def test_latency_is_of_the_runs_that_succeeded(admin_client, transactional_db):
    for seconds in (1, 5):
        LedgerLine.objects.create(day=query.today(), agent="a", runs=2, succeeded=1, seconds=seconds, slowest=seconds)
    assert [table(admin_client)["a"][title].text for title in ("Mean latency", "Slowest")] == ["3.0 s", "5.0 s"]


def test_durations_add_up_to_the_same_figure_in_any_order(admin_client, transactional_db):
    for agent, seconds in (("a", 0.1), ("a", 0.2), ("b", 0.6)):
        LedgerLine.objects.create(day=query.today(), agent=agent, runs=1, succeeded=1, seconds=seconds)
    assert admin_client.get(PAGE).context["total"].seconds == 0.9


def test_spend_on_a_run_from_before_the_period_leads_to_that_run(admin_client, llm, agent, days_ago, woken):
    days_ago(40)
    run = runs.start(agent(), "Go")
    days_ago(0)
    work_off()
    cell = table(admin_client)["helper"]["Runs"]
    assert (cell.text, listed(admin_client, cell)) == ("begun earlier", [run])


def test_trials_have_their_own_line_with_a_link_for_those_who_can_open_it(admin_client, client, llm, agent, person):
    runs.run(agent(), "Go")
    try_on("openai:helper", "helper", tester := person("add_run", is_staff=True))
    rows = table(admin_client, by="model")
    assert {name: row["Runs"].text for name, row in rows.items()} == {
        "openai:helper": "1",
        "openai:helper (trials)": "1",
        "Without trials and try-outs": "1",
        "Total": "2",
    }
    period = timezone.localdate() - timedelta(days=29), timezone.localdate()
    assert (rows["openai:helper (trials)"]["Cost"].a["href"], rows["Total"]["Cost"].a) == (
        f"/admin/agents_app/trial/?usage=spent&{Scope(*period, model='openai:helper').query_string()}",
        None,
    )
    client.force_login(tester)
    assert table(client)["(trials)"]["Cost"].a is None


def test_every_column_sorts_both_ways(admin_client, history):
    assert list(table(admin_client, sort="key")) == ["child", "helper", "Total"]
    assert list(table(admin_client, sort="-runs")) == ["helper", "child", "Total"]
    assert list(table(admin_client, sort="runs")) == ["child", "helper", "Total"]
    for sort in ("latency", "-latency"):
        assert list(table(admin_client, by="backend", sort=sort)) == ["(none)", "cheap", "Total"]
    for link in soup(admin_client).select(".figures thead a"):
        page = BeautifulSoup(admin_client.get(PAGE + link["href"]).text, "html.parser")
        [heading] = page.select("th[aria-sort]")
        assert (heading.text, heading.a["href"] != link["href"]) == (link.text, True)


def test_quick_ranges_are_whole_weeks_and_months(monkeypatch):
    monkeypatch.setattr(query, "today", lambda: date(2024, 3, 4))
    ranges = {name: f"{since} {until}" for name, since, until in query.quick_ranges()}
    assert (ranges["Last week"], ranges["Last month"]) == ("2024-02-26 2024-03-03", "2024-02-01 2024-02-29")


@pytest.mark.parametrize(
    ("asked", "said"),
    [
        ({"since": "2025-03-02", "until": "2025-03-01"}, "Swap the two dates."),
        ({"since": "0001-01-01", "until": "9999-12-31"}, "0001-01-01 is out of range."),
        ({"since": "2025-02-30", "csv": "figures"}, '"From" is not a date.'),
        ({"until": "<b>"}, '"To" is not a date.'),
        ({"days": "9" * 30}, '"days" in the address must be a number from 1 to 3660.'),
        ({"by": "colour"}, "must be one of: agent, model, backend, account, day."),
        ({"sort": "--cost"}, '"sort" in the address must be one of'),
        ({"agent": "a\0"}, "Null characters"),
    ],
)
def test_a_bad_query_is_explained_and_the_dates_are_kept(admin_client, asked, said):
    page = soup(admin_client, asked)
    assert said in page.select_one(".errornote").text
    for name in asked.keys() & {"since", "until"}:
        assert page.select_one(f"input[name={name}]")["value"] == asked[name]
    assert "errornote" not in admin_client.get(PAGE + page.select_one("nav[aria-label=Periods] a")["href"]).text


def test_the_longest_period_has_few_bars(admin_client, history):
    charts = admin_client.get(PAGE, {"since": "1970-01-01", "until": "2099-12-31"}).context["charts"]
    assert [box.width > 0.8 for chart in charts for box in chart.boxes].count(False) == 0
    assert [chart.title for chart in charts] == ["Runs", "Mean latency", "Tokens", "Cost, where known"]


@pytest.mark.parametrize(
    "damage",
    [
        "usage=spent",
        "usage=x&usage_since=2025-01-01&usage_until=2025-01-01",
        "usage=spent&usage_since=0001-01-01&usage_until=9999-12-31",
    ],
)
def test_a_damaged_link_lists_nothing_and_says_so(admin_client, llm, agent, damage):
    runs.run(agent(), "Go")
    page = admin_client.get(f"{RUNS}?{damage}")
    assert (page.context["cl"].result_count, "incomplete or damaged" in page.text) == (0, True)


def test_text_stays_text_in_the_page_and_in_csv(admin_client, transactional_db):
    risky = ["=1+1", "+A1", "-2", "@SUM(A1)", "\t=1", " =1", "\uff1d1", "007", "1e5", "<script>x</script>"]
    plain = ['größe;=1,"2"', "a\r\n=1"]
    for name in (*risky, *plain):
        values = {"agent": name, "backend": name, "model": name, "error_code": name}
        LedgerLine.objects.create(day=query.today(), runs=1, failed=1, cost="0.0000007", **values)
    expected = {*(f"'{name}" for name in risky), *plain}
    for asked in ({"by": "agent"}, {"by": "model"}, {"by": "backend"}, {"csv": "failures"}):
        assert {row[0] for row in sheet(admin_client, **{"csv": "figures", **asked})[1:]} == expected
        assert "<script>x" not in admin_client.get(PAGE, {"by": asked.get("by", "day")}).text
    heading, row = sheet(admin_client, csv="figures", by="day", agent="007")
    assert dict(zip(heading, row, strict=True)).items() >= {"day": str(query.today()), "cost_usd": "0.0000007"}.items()


def test_an_unknown_cost_is_an_empty_cell(admin_client, history):
    assert [row[-2:] for row in sheet(admin_client, csv="figures")] == [
        ["cost_usd", "unpriced_requests"],
        ["0.0033", "0"],
        ["", "2"],
    ]
