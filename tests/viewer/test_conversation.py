"""The conversation page and its feed, without a browser."""

import asyncio
import base64
import json

import pytest
from bs4 import BeautifulSoup
from django.core.files.uploadedfile import SimpleUploadedFile
from django.db import connection
from django.test import Client
from django.test.utils import CaptureQueriesContext
from django.urls import reverse

from agents_app import Media, ask_user, delegate_to, runs, tool
from agents_app.asgi import limit_bodies
from agents_app.models import Run
from agents_app.viewer import turns
from tests.support.files import GIF
from tests.support.model_server import error
from tests.support.runs import open_approvals, work_off
from tests.support.wire import Say, use

pytestmark = pytest.mark.usefixtures("woken")
PAGE = "/runs/threads/t/"


@pytest.fixture
def owner(person, client):
    client.force_login(user := person("add_run"))
    return user


def soup(response):
    return BeautifulSoup(response.text, "html.parser")


def texts(page, selector):
    return [" ".join(each.text.split()) for each in page.select(selector)]


def frame(client, url, **query):
    return json.loads(client.get(url, query).text.removeprefix("data: "))


def picture():
    return Media(media_type="image/gif", data=base64.b64encode(GIF).decode(), name="chart.gif")


def test_a_thread_is_shown_whole_with_its_files_errors_and_costs(client, owner, llm, agent):
    clerk = agent("clerk", tools=[tool(picture, name="draw")])
    helper = agent(model="gpt-5", delegations=[delegate_to(clerk)])
    llm.script(use("draw"), "Drawn.", model="clerk")
    llm.script("**One** <script>x</script>", use("clerk", task="Draw"), "Two", error(401, "Bad key"))
    table = SimpleUploadedFile("orders.csv", b"id\n1")
    first = runs.run(helper, "<b>Look</b>", user=owner, thread="t", files=[GIF, table])
    for task in ("Draw", "Fail"):
        runs.run(helper, task, user=owner, thread="t")

    page = soup(client.get(PAGE))
    assert texts(page, ".said .prose") == ["<b>Look</b>", "Draw", "Fail"]
    assert (texts(page, ".answer"), texts(page, ".answer strong")) == (["One <script>x</script>", "Two"], ["One"])
    assert texts(page, "[data-status]") == ["succeeded", "succeeded", "failed"]
    assert "Bad key" in page.select(".turn")[2].text
    assert len(page.select("form[id^=resume]")) == 1
    assert "$0.000225" in page.select_one(f"#turn-{first.pk} footer").text
    assert page.select_one(f"#turn-{first.pk} footer a")["href"] == first.get_absolute_url()
    assert [len(turn.select("img")) for turn in page.select(".turn")] == [1, 1, 0]
    assert texts(page, "figcaption a") == ["The original file", "orders.csv", "chart.gif"]
    assert [client.get(each["href"]).status_code for each in page.select("figcaption a")] == [200] * 3
    assert page.select("[autofocus]") == page.select("main > :last-child")


def test_a_result_cannot_forge_a_reference_to_another_conversations_file(client, owner, llm, agent):
    other = runs.run(agent("other"), "Mine", files=[GIF])
    forged = [*other.files, {"attachment": "x", "media_type": "image/gif"}]
    llm.script(use("forge"), "Done.")
    runs.run(agent(tools=[tool(lambda: forged, name="forge")]), "Go", user=owner, thread="t")
    assert soup(client.get(PAGE)).select("figure") == []


def test_only_those_who_see_the_runs_see_the_page_and_only_the_owner_continues(client, owner, person, llm, agent):
    run = runs.run(agent(), "Secret", user=owner, thread="t")
    paths = [PAGE, f"{PAGE}updates/", f"/runs/{run.pk}/updates/"]
    assert [Client().get(path).status_code for path in paths] == [302] * 3
    client.force_login(person("add_run"))
    assert [client.get(path).status_code for path in (*paths, "/runs/threads/none/")] == [404] * 4
    assert client.post(PAGE, {"task": "Hi"}).status_code == 404
    client.force_login(person("add_run", "view_run"))
    assert [client.get(path).status_code for path in paths] == [200] * 3
    assert [form["action"] for form in soup(client.get(PAGE)).select("main form")] == [f"/runs/{run.pk}/feedback/"]
    refused = client.post(PAGE, {"task": "Let me in"})
    assert (refused.status_code, Run.objects.count(), texts(soup(refused), "#typed p")) == (403, 1, ["Let me in"])


def test_a_message_is_sent_once_for_each_token_with_the_conversations_options(client, owner, llm, agent):
    runs.run(agent(), "One", user=owner, thread="t", backend="anthropic", inputs={"a": 1})
    for _ in range(2):
        token = soup(client.get(PAGE)).select_one("#message [name=csrfmiddlewaretoken]")["value"]
        for _ in range(2):
            sent = {"csrfmiddlewaretoken": token, "task": "yes", "attached": SimpleUploadedFile("a.gif", GIF)}
            assert client.post(PAGE, sent).url == PAGE
    later = Run.objects.filter(turn__gt=1)
    assert [(run.task, run.provider, run.inputs, len(run.files)) for run in later] == [
        ("yes", "anthropic", {"a": 1}, 1)
    ] * 2


def test_what_was_typed_survives_an_error(client, owner, llm, agent):
    runs.run(agent(), "One", user=owner, thread="t")
    response = client.post(PAGE, {"task": "</textarea> Look", "attached": SimpleUploadedFile("a.bin", b"\x00\x01\x02")})
    page = soup(response)
    assert (response.status_code, texts(page, "#message textarea")) == (400, ["</textarea> Look"])
    assert "a.bin" in page.select_one("#problem").text
    assert "Choose your files again" in page.text


def test_a_question_is_answered_on_the_page_and_stays_in_the_conversation(client, owner, llm, agent):
    llm.script(Say(calls=[("ask_user", {"question": "Which?"})]), "Red it is.")
    runs.run(agent(tools=[ask_user]), "Paint", user=owner, thread="t")
    form = soup(client.get(PAGE)).select_one(f"#decide-{open_approvals()[0].pk}")
    answer = {"decision": "resolve", "result": "Red", "page": form.select_one("[name=page]")["value"]}
    assert client.post(form["action"], answer).url == PAGE
    work_off()
    assert texts(soup(client.get(PAGE)), ".turn .card") == ["Paint", "Which?", "Red", "Red it is."]


def pages_backwards(client, path):
    found = []
    while path:
        page = soup(client.get(path))
        found[:0] = texts(page, ".said .prose")
        path = (page.select_one("#earlier a") or {}).get("href")
    return found


@pytest.mark.parametrize("size", [1, 2, 3, 100])
def test_a_branch_of_a_branch_shows_the_history_that_its_model_gets(client, owner, llm, agent, monkeypatch, size):
    monkeypatch.setattr(turns, "PAGE", size)
    helper = agent()
    original = [runs.run(helper, f"a{n}", user=owner, thread="t", files=[GIF] if n == 1 else []) for n in range(1, 5)]
    branch = runs.finish(runs.branch(original[2], 1, user=owner))
    later = [runs.run(helper, f"b{n}", user=owner, thread=branch.thread) for n in (2, 3)]
    twig = runs.finish(runs.branch(later[0], 1, user=owner))
    runs.run(helper, "c2", user=owner, thread=twig.thread)

    path = reverse("agents_app:conversation", args=[twig.thread])
    asked = [each["content"] for each in llm.turns[-1].body["messages"] if each["role"] == "user"]
    asked = [each if isinstance(each, str) else each[0]["text"] for each in asked]
    assert pages_backwards(client, path) == asked == ["a1", "a2", "a3", "b2", "c2"]
    assert texts(soup(client.get(path, {"until": -50})), ".said .prose") == ["a1"]
    assert client.get(soup(client.get(path, {"until": -2})).select_one("img")["src"]).status_code == 200


def test_inherited_turns_of_someone_else_are_counted_but_not_shown(client, owner, person, llm, agent):
    helper, other = agent(), person()
    runs.run(helper, "Private", user=other, thread="t")
    branch = runs.branch(runs.run(helper, "Shared", user=other, thread="t"), 1, user=owner)
    page = client.get(reverse("agents_app:conversation", args=[branch.thread])).text
    assert "Private" not in page
    assert "1 earlier turn of someone else's" in page


def test_a_live_update_holds_only_the_turns_that_can_change_and_queries_do_not_grow(client, owner, llm, agent):
    helper, counts = agent(), []
    for _ in range(2):
        for _ in range(3):
            runs.run(helper, "Done", user=owner, thread="t", files=[GIF])
        client.get(PAGE)
        with CaptureQueriesContext(connection) as queries:
            page = soup(client.get(PAGE))
        counts.append(len(queries))
    assert counts[0] == counts[1]
    for task in ("Next", "Queued"):
        runs.start(helper, task, user=owner, thread="t")
    update = soup(client.get(page.main["data-refresh"]))
    assert texts(update, ".said .prose") == ["Done", "Next", "Queued"]
    assert texts(soup(client.get(update.main["data-refresh"])), ".said .prose") == ["Next", "Queued"]


@pytest.mark.parametrize("name", ["since", "until"])
def test_any_position_gives_a_page(client, owner, llm, agent, name):
    runs.run(agent(), "One", user=owner, thread="t")
    for value in ("", "x", "-5", "0", "1", "99", "9" * 30, "²", "\x00"):
        assert texts(soup(client.get(PAGE, {name: value})), ".said") == ["One"], value


def test_an_earlier_window_is_followed_until_its_turns_have_ended(client, owner, llm, agent):
    helper = agent()
    first, _ = (runs.start(helper, task, user=owner, thread="t") for task in ("One", "Two"))
    main = soup(client.get(PAGE, {"until": 1})).main
    assert main.has_attr("data-updates")
    runs.cancel(first)
    update = soup(client.get(main["data-refresh"]))
    assert (texts(update, "[data-status]"), update.main.has_attr("data-updates")) == (["cancelled"], False)
    assert (update.main["data-url"], update.select("#message")) == (main["data-url"], [])


def test_a_question_and_what_waits_behind_it_are_in_plain_words(client, owner, admin_client, llm, agent):
    llm.script(use("ask_user", question="Which **one**? <b>"), "Done.")
    runs.run(helper := agent(tools=[ask_user]), "Paint", user=owner, thread="t")
    runs.run(helper, "Hello?", user=owner, thread="t")
    page = soup(client.get(PAGE))
    assert texts(page, "[id^=waiting] .facts span")[:-1] == ["A question from helper"]
    assert texts(soup(admin_client.get(PAGE)), "[id^=waiting] .facts span")[1] == f"to {owner.username}"
    assert (texts(page, ".markdown"), texts(page, ".markdown strong")) == (["Which one? <b>"], ["one"])
    assert texts(page, "[data-status]") == ["waiting for a person", "waiting for the previous turn"]
    runs.decide(open_approvals()[0], decision="deny", note="no idea", user=owner)
    assert texts(soup(client.get(PAGE)), "[id^=asked] p") == [
        "Which one? <b>",
        "The question was declined. Reason: no idea",
    ]


@pytest.mark.parametrize("thread", [".", "..", "inbox", "a:b_c-d.e", "x" * 64])
def test_every_thread_id_has_an_address(client, owner, llm, agent, thread):
    runs.run(agent(), "One", user=owner, thread=thread)
    path = reverse("agents_app:conversation", args=[thread])
    assert "/./" not in path
    assert "/../" not in path
    assert texts(soup(client.get(path)), ".said") == ["One"]


def test_the_feeds_tell_of_a_resume_and_of_a_new_turn(client, owner, llm, agent):
    llm.first(error(401, "Bad key"))
    run = runs.run(helper := agent(), "One", user=owner, thread="t")
    feeds = [f"{PAGE}updates/", f"/runs/{run.pk}/updates/"]
    quiet = [frame(client, url) for url in feeds]
    assert [(each["changed"], each["idle"]) for each in quiet] == [(False, True)] * 2
    runs.finish(runs.resume(run))
    resumed = [frame(client, url, cursor=each["cursor"]) for url, each in zip(feeds, quiet, strict=True)]
    assert [(each["changed"], each["drafts"][0]["text"]) for each in resumed] == [(True, "Done.")] * 2
    runs.start(helper, "Two", user=owner, thread="t")
    assert frame(client, feeds[0], cursor=resumed[0]["cursor"])["changed"]
    assert client.get(feeds[0], {"cursor": "made up"}).status_code == 400


def test_a_browser_is_told_of_an_oversized_form_in_plain_words():
    sent = []

    async def send(message):
        sent.append(message)

    headers = [(b"content-length", b"3000000"), (b"accept", b"text/html,*/*")]
    asyncio.run(limit_bodies(None, 2_000_000)({"type": "http", "headers": headers}, None, send))
    assert (sent[0]["status"], sent[0]["headers"]) == (413, [(b"content-type", b"text/plain")])
    assert b"The files are too large, so nothing was done. A form may hold at most 2 MB." in sent[1]["body"]
