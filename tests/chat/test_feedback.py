import threading

import pytest
from django.db import connection, connections

from agents_app import Blocked, InvalidRequest, guard, runs
from agents_app.models import Feedback, Run
from agents_app.runtime.control import rating
from tests.api.conftest import api  # noqa: F401
from tests.support.forms import text_of
from tests.support.runs import work_off

CARD = "4111 1111 1111 1111"


@pytest.fixture
def answered(llm, agent):
    agent(chat="public", guards=["redact_cards"])
    llm.script("Forty.")
    return lambda task="Go", **options: runs.run("helper", task, **options)


def stored():
    return list(Feedback.objects.values_list("score", "note", "correction"))


def test_each_person_has_one_rating_and_the_next_replaces_it(answered, person):
    run, clerk = answered(), person()

    runs.rate(run, -1, note="Wrong.", correction={"total": 42}, user=clerk)
    assert stored() == [(-1, "Wrong.", {"total": 42})]
    runs.rate(str(run.pk), 1, user=clerk)
    runs.rate(run.pk, -1, note="a\0\ud800", correction=False)

    assert stored() == [(1, "", None), (-1, "a\0\ufffd", False)]


@pytest.mark.parametrize(
    ("given", "problem"),
    [
        *(({"score": each}, "must be 1 .good. or -1") for each in (0, 5, True, 1.0, "1", None)),
        ({"note": 7}, "note must be text"),
        ({"note": "x" * (rating.LONGEST_NOTE + 1)}, "at most 10,000"),
        ({"correction": ["x" * rating.LONGEST_CORRECTION]}, "at most 100,000"),
    ],
)
def test_a_wrong_rating_is_refused_in_python_and_over_the_api(answered, api, admin_user, given, problem):  # noqa: F811
    run, values = answered(), {"score": 1, **given}

    with pytest.raises(InvalidRequest, match=problem):
        runs.rate(run, **values)
    assert api(admin_user).post(f"/api/v1/runs/{run.pk}/feedback/", values).status_code == 400
    assert stored() == []


def test_ratings_at_the_same_moment_leave_one_row(answered, person):
    run, clerk, problems = answered(), person(), []
    together = threading.Barrier(6)

    def rate():
        try:
            together.wait()
            runs.rate(run, 1, user=clerk)
        except Exception as error:
            problems.append(error)
        finally:
            connections.close_all()

    threads = [threading.Thread(target=rate) for _ in range(together.parties)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()

    assert (problems, stored()) == ([], [(1, "", None)]), connection.vendor


def test_a_customers_note_passes_the_input_guards(llm, agent, visitor):
    @guard(on="input")
    def polite(text):
        if "idiot" in text:
            raise Blocked("Rude.")
        return text

    agent(chat="public", guards=["redact_cards", polite])
    llm.script("Forty.")
    (customer := visitor()).send("Hi")
    work_off()
    run = Run.objects.get()
    url = "conversations/first/feedback/"

    assert customer.post(url, {"run": run.pk, "score": -1, "note": f"My card is {CARD}"}).status_code < 300
    assert customer.post(url, {"run": run.pk, "score": 1, "note": "idiot"}).json()["error"]["code"] == "blocked"
    runs.rate(run, 1, note="Staff disagree.")

    theirs = run.feedback.get(rater="customer")
    assert (theirs.score, CARD in theirs.note, theirs.note.startswith("My card is")) == (-1, False, True)
    assert list(run.guard_actions.values_list("guard", "action")) == [
        ("redact_cards", "changed"),
        ("polite", "blocked"),
    ]
    assert customer.reply()["score"] == -1
    assert "disagree" not in customer.get("conversations/first/").text


def test_whoever_sees_a_run_may_rate_it_but_an_owner_does_not_read_staffs_notes(answered, api, person):  # noqa: F811
    owner, staff = person(), person("view_run")
    url = f"/api/v1/runs/{answered(user=owner).pk}/"

    assert api(person()).post(f"{url}feedback/", {"score": 1}).status_code == 404
    own = api(owner).post(f"{url}feedback/", {"score": 1}).json()
    noted = api(staff).post(f"{url}feedback/", {"score": -1, "note": "Fraud?", "correction": [42]}).json()

    assert noted | {"rated_at": ""} == {
        **{"score": -1, "note": "Fraud?", "correction": [42]},
        **{"by": "user", "user": staff.username, "rated_at": ""},
    }
    assert (api(owner).get(url).json()["feedback"], api(staff).get(url).json()["feedback"]) == ([own], [own, noted])
    assert api(owner).get("/api/v1/runs/?feedback=bad").json()["results"] == []


def test_every_list_filters_by_feedback(answered, api, admin_user, admin_client):  # noqa: F811
    liked, fixed, disputed, _ = (answered(task) for task in ("liked", "fixed", "disputed", "unrated"))
    runs.rate(liked, 1)
    runs.rate(fixed, -1, correction=0)
    runs.rate(disputed, 1)
    runs.rate(disputed, -1, user=admin_user)
    expected = {"good": {"liked", "disputed"}, "bad": {"fixed", "disputed"}, "corrected": {"fixed"}}
    expected |= {"any": {"liked", "fixed", "disputed"}, "none": {"unrated"}}

    for kind, tasks in expected.items():
        query = {"feedback": kind}
        in_api = [each["task"] for each in api(admin_user).get("/api/v1/runs/", query).json()["results"]]
        in_admin = [run.task for run in admin_client.get("/admin/agents_app/run/", query).context["cl"].result_list]
        in_viewer = [row.first.task for row in admin_client.get("/runs/", query).context["rows"]]
        assert sorted(in_api) == sorted(in_admin) == sorted(in_viewer) == sorted(tasks), kind
    assert api(admin_user).get("/api/v1/runs/?feedback=great").status_code == 400
    assert "No run matches" in text_of(admin_client.get("/runs/?feedback=great"))


def test_staff_rate_on_the_pages_and_text_stays_text(answered, admin_client):
    run = answered()
    form = {"score": "-1", "remark": "<b>Off</b>", "correction": "42", "page": "conversation"}

    saved = admin_client.post(f"/runs/{run.pk}/feedback/", form)

    assert (saved.url, stored()) == (f"/runs/threads/{run.thread}/#turn-{run.pk}", [(-1, "<b>Off</b>", "42")])
    for page in (saved.url, run.get_absolute_url()):
        assert "rated bad by admin" in (shown := text_of(admin_client.get(page)))
        assert "<b>Off</b> It should have answered: 42" in shown
    shown = text_of(admin_client.get(f"/admin/agents_app/run/{run.pk}/change/"))
    assert "Bad, by admin. <b>Off</b> Correction: 42" in shown


def test_the_correction_of_a_json_answer_is_json_and_a_refusal_keeps_what_was_typed(answered, admin_client):
    run = answered()
    Run.objects.update(output={"total": 40})
    url = f"/runs/{run.pk}/feedback/"

    refused = admin_client.post(url, {"score": "-1", "remark": "Two short", "correction": "{total"})
    assert (refused.status_code, stored()) == (400, [])
    assert all(each in text_of(refused) for each in ("not valid JSON", "Two short", "{total"))

    admin_client.post(url, {"score": "-1", "correction": '{"total": 42}'})
    assert stored() == [(-1, "", {"total": 42})]


def test_a_deleted_users_feedback_stays_without_a_name(answered, person, admin_client):
    runs.rate(run := answered(), 1, user=(clerk := person()))

    clerk.delete()

    assert "rated good by a deleted user" in text_of(admin_client.get(run.get_absolute_url()))
