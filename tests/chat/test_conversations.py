"""What a customer can do in a conversation, and what they see of it."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.db import connections

from agents_app import Blocked, Source, ask_user, delegate_to, guard, runs, tool
from agents_app.chat import conversations
from agents_app.models import Approval, Feedback, Run
from tests.support.files import sideways_photo
from tests.support.loopback import until
from tests.support.model_server import error, slowly
from tests.support.runs import expire_leases, in_a_worker, open_approvals, work_off
from tests.support.wire import Say, use


@pytest.fixture
def refunds(agent):
    """A public agent with a refund that needs approval. The list holds the refunds that were made."""
    made = []

    @tool(requires_approval=True)
    def refund(order: int) -> str:
        """Refund an order."""
        made.append(order)
        return "Refunded."

    agent(chat="public", tools=[refund, ask_user])
    return made


def told(customer):
    return [(each["text"], each["reply"]["state"], each["reply"]["text"]) for each in customer.exchanges()]


def code(response):
    return response.status_code, response.json()["error"]["code"]


def twice_at_once(act):
    barrier = threading.Barrier(2)

    def once():
        barrier.wait(10)
        try:
            return act()
        finally:
            connections.close_all()

    with ThreadPoolExecutor(2) as pool:
        return [each.result() for each in [pool.submit(once), pool.submit(once)]]


def test_a_visitor_holds_a_conversation_of_two_turns(llm, agent, visitor):
    agent(chat="public")
    llm.script("Hello **there**.", "Bye.")
    customer = visitor()

    assert customer.send("Hi").json()["exchanges"][0]["reply"]["state"] == "working"
    work_off()
    customer.send("Thanks")
    work_off()

    assert told(customer) == [("Hi", "answered", "Hello **there**."), ("Thanks", "answered", "Bye.")]
    assert customer.exchanges()[0]["reply"]["html"] == "<p>Hello <strong>there</strong>.</p>\n"
    assert set(Run.objects.values_list("priority", "owner")) == {("interactive", None)}
    [listed] = customer.get("conversations/").json()["conversations"]
    assert listed["title"] == "Hi"
    assert customer.exchanges(listed["id"]) == customer.exchanges("first")


def test_a_message_sent_twice_runs_once(llm, agent, visitor):
    agent(chat="public")
    customer = visitor()

    replies = twice_at_once(lambda: customer.send("Hi", id="one"))
    work_off()
    replies.append(customer.send("Hi", id="one"))

    assert {each.json()["exchanges"][0]["run"] for each in replies} == {str(Run.objects.get().pk)}
    assert replies[-1].json()["exchanges"][0]["reply"]["text"] == "Done."


def test_the_same_words_with_another_id_and_other_words_with_the_same_id_are_new_messages(llm, agent, visitor):
    agent(chat="public")
    customer = visitor()
    for id, text in [("one", "Yes"), ("two", "Yes"), ("two", "No")]:
        customer.send(text, id=id)

    assert [each["text"] for each in customer.exchanges()] == ["Yes", "Yes", "No"]


def test_a_reader_who_arrives_mid_answer_gets_what_has_been_written(llm, agent, visitor):
    agent(chat="public")
    llm.script(slowly("The first half, the second half", go_on := threading.Event()))
    customer = visitor()
    customer.send("Hi")
    worker = in_a_worker(Run.objects.get())
    try:
        until(lambda: customer.reply()["text"])
        assert told(customer) == [("Hi", "working", "The first half,")]
    finally:
        go_on.set()
        worker.join(30)
    assert told(customer) == [("Hi", "answered", "The first half, the second half")]


def test_a_model_that_may_think_unannounced_has_drafts_after_its_announced_thinking(llm, agent, visitor):
    agent(chat="public", model="qwen3")
    llm.script(
        slowly("<think>hush</think> The first half, and then, after a long wait, the rest", go_on := threading.Event())
    )
    customer = visitor()
    customer.send("Hi")
    worker = in_a_worker(Run.objects.get())
    try:
        assert until(lambda: customer.reply()["text"], 10).startswith("The first half")
        assert customer.reply()["state"] == "working"
    finally:
        go_on.set()
        worker.join(30)


def test_the_status_line_is_that_of_a_running_tool_even_a_sub_agents(llm, agent, visitor):
    @tool(read_only=True, status_line="Looking up your order")
    def find() -> str:
        """Find the order."""
        seen.append(customer.reply())
        return "A teapot."

    agent(chat="public", delegations=[delegate_to(agent("clerk", tools=[find]))])
    llm.script(use("clerk", task="Find it"), "A teapot.", model="helper")
    llm.script(use("find"), "Found.", model="clerk")
    customer, seen = visitor(), []
    customer.send("Hi")
    work_off()

    assert [(each["state"], each["notice"]) for each in seen] == [("working", "Looking up your order")]
    assert customer.reply()["notice"] == ""


def test_a_refund_waits_for_staff_whatever_the_customer_does(llm, refunds, visitor):
    llm.script(use("refund", order=7), "It is refunded.", "You are welcome.")
    customer = visitor()
    customer.send("Refund order 7")
    work_off()
    assert "member of our team" in customer.reply()["notice"]

    customer.post("conversations/first/stop/")
    customer.post("conversations/first/retry/")
    customer.send("approve")
    work_off()
    assert told(customer) == [("Refund order 7", "waiting", ""), ("approve", "waiting", "")]
    assert refunds == []

    runs.decide(open_approvals()[0], "approve")
    work_off()
    expire_leases()
    work_off()
    assert [reply for _, _, reply in told(customer)] == ["It is refunded.", "You are welcome."]
    assert refunds == [7]


def test_the_next_message_answers_a_question_once(llm, refunds, member):
    llm.script(use("ask_user", question="Which order?"), lambda turn: f"You said {turn.results[-1]}")
    customer = member()
    customer.send("Refund it")
    work_off()
    assert told(customer) == [("Refund it", "asking", "Which order?")]

    replies = twice_at_once(lambda: customer.send("Seven", id="answer"))
    work_off()
    replies.append(customer.send("Seven", id="answer"))

    assert [each.status_code for each in replies] == [200] * 3
    assert told(customer) == [("Refund it", "asked", "Which order?"), ("Seven", "answered", "You said Seven")]
    assert (Run.objects.count(), Approval.objects.get().decided_by) == (1, customer.user)


def test_questions_are_put_one_at_a_time_and_before_a_wait_for_staff(llm, refunds, visitor):
    calls = [("refund", {"order": 7}), ("ask_user", {"question": "Name?"}), ("ask_user", {"question": "Town?"})]
    llm.script(Say(calls=calls))
    customer = visitor()
    for text in ("Hi", "Ada", "Bath"):
        customer.send(text)
        work_off()

    assert told(customer) == [("Hi", "asked", "Name?"), ("Ada", "asked", "Town?"), ("Bath", "waiting", "")]


def test_what_staff_reply_to_a_question_is_not_shown(llm, refunds, visitor):
    llm.script(use("ask_user", question="Which order?"), "Done.")
    customer = visitor()
    customer.send("Hi")
    work_off()
    runs.decide(open_approvals()[0], "resolve", result="Seven, and they are rude")
    work_off()

    assert told(customer) == [("Hi", "answered", "Done.")]


def test_a_message_behind_an_open_question_says_what_it_waits_for(llm, refunds, visitor):
    llm.script(use("ask_user", question="Which order?"))
    customer = visitor()
    customer.send("Hi")
    second = customer.send("Hello?").json()["exchanges"][0]["run"]
    work_off()

    [exchange] = customer.get("conversations/first/", **{"from": second}).json()["exchanges"]
    assert exchange["reply"]["notice"] == "Please answer this first: Which order?"


def test_stop_ends_every_unfinished_turn(llm, agent, visitor):
    agent(chat="public")
    customer = visitor()
    customer.send("One")
    customer.send("Two")
    customer.post("conversations/first/stop/")
    work_off()

    assert told(customer) == [("One", "stopped", ""), ("Two", "stopped", "")]
    assert llm.turns == []


def test_retry_goes_on_after_the_refund_and_does_not_repeat_it(llm, refunds, visitor):
    llm.script(use("refund", order=7), "It is refunded.")
    customer = visitor()
    customer.send("Refund order 7")
    work_off()
    llm.first(error(400, "No."))
    runs.decide(open_approvals()[0], "approve")
    work_off()
    assert (customer.reply()["state"], customer.reply()["error"]) == ("failed", "failed")

    replies = twice_at_once(lambda: customer.post("conversations/first/retry/"))
    work_off()

    assert [each.status_code for each in replies] == [200, 200]
    assert (told(customer), refunds) == ([("Refund order 7", "answered", "It is refunded.")], [7])


def test_sources_are_numbered_and_have_only_a_title_and_a_safe_link(llm, agent, visitor):
    @tool(read_only=True)
    def search() -> list:
        """Search the help pages."""
        return [Source("Returns", "/help/returns", "30 days"), Source("Odd", "javascript:alert(1)"), Source("Unused")]

    def answer(turn):
        first, second, _ = [f"src-{part[:8]}" for part in turn.results[-1].split("[src-")[1:4]]
        return f"Yes [{second}], twice [{first}, {second}], and invented [src-bbbbbbbb]."

    agent(chat="public", tools=[search])
    llm.script(use("search"), answer)
    customer = visitor()
    customer.send("Can I return it?")
    work_off()

    assert customer.reply()["text"] == "Yes [1], twice [2][1], and invented."
    assert customer.reply()["sources"] == [
        {"number": 1, "title": "Odd", "url": ""},
        {"number": 2, "title": "Returns", "url": "/help/returns"},
    ]


def test_a_rating_replaces_the_last_and_staffs_is_not_shown(llm, agent, visitor, person):
    agent(chat="public")
    customer = visitor()
    run = customer.send("Hi").json()["exchanges"][0]["run"]
    assert code(customer.post("conversations/first/feedback/", {"run": run, "score": 1})) == (404, "not_found")
    work_off()
    runs.rate(run, 1, user=person())
    assert customer.reply()["score"] is None

    customer.post("conversations/first/feedback/", {"run": run, "score": 1})
    customer.post("conversations/first/feedback/", {"run": run, "score": -1, "note": "Too short", "correction": "x"})

    assert customer.reply()["score"] == -1
    assert list(Feedback.objects.filter(rater="customer").values_list("note", "correction")) == [("Too short", None)]
    for body in ({"run": run, "score": True}, {"run": run, "score": 1, "note": 3}, {"run": "x", "score": 1}):
        assert code(customer.post("conversations/first/feedback/", body)) == (400, "invalid")


def upload(customer, *files, text=""):
    data = {"id": "one", "text": text, "files": [SimpleUploadedFile(*file) for file in files]}
    return customer.client.post(
        customer.base + "conversations/first/messages/", data, headers={"X-CSRFToken": customer.csrf}
    )


def test_a_customer_alone_gets_their_file_back(llm, agent, visitor):
    agent(chat="public")
    customer, photo = visitor(), sideways_photo()
    [file] = upload(customer, ("broken cup.jpg", photo)).json()["exchanges"][0]["files"]

    assert (file["name"], file["media_type"]) == ("broken cup.jpg", "image/jpeg")
    assert customer.get(f"conversations/first/files/{file['id']}/").content == photo
    assert code(visitor().get(f"conversations/first/files/{file['id']}/")) == (404, "not_found")


def test_bad_files_are_refused_with_the_cause(llm, agent, visitor):
    agent(chat="public")
    customer = visitor()

    assert 'a.txt" was refused. It is empty.' in upload(customer, ("a.txt", b"")).json()["error"]["message"]
    assert code(upload(customer, *[("a.txt", b"a")] * 6)) == (413, "too_large")
    assert code(upload(customer, ("a.txt", b"a" * 10_000_001))) == (413, "too_large")
    assert not Run.objects.exists()


@pytest.mark.parametrize(
    ("body", "refusal"),
    [
        ({"id": "a", "text": " \n"}, "The message is empty."),
        ({"id": "a", "text": ["Hi"]}, "The message is empty."),
        ({"id": "a", "text": "a" * 8001}, "at most 8000 characters"),
        ({"text": "Hi"}, "A message's id must be text"),
        ("[1", "must be a JSON object"),
        ("[1]", "must be a JSON object"),
    ],
)
def test_a_bad_message_is_refused(agent, visitor, body, refusal):
    agent(chat="public")
    response = visitor().post("conversations/first/messages/", body)

    assert (response.status_code, Run.objects.count()) == (400, 0)
    assert refusal in response.json()["error"]["message"]


def test_odd_characters_in_ids_and_text_do_no_harm(llm, agent, visitor):
    agent(chat="public")
    customer = visitor()
    for _ in range(2):
        assert customer.send("a\x00b \ud83d <b>", id="\x00\ud83d é", to="%00%C3%A9").status_code == 200

    assert Run.objects.count() == 1


def test_a_conversation_has_an_end_and_so_has_its_queue(llm, agent, visitor, monkeypatch):
    agent(chat="public")
    monkeypatch.setattr(conversations, "MAX_TURNS", 4)
    customer = visitor()
    assert [customer.send("Hi").status_code for _ in range(3)] == [200] * 3
    assert code(customer.send("Hi")) == (409, "busy")

    customer.post("conversations/first/stop/")
    assert customer.send("Hi").status_code == 200
    assert code(customer.send("Hi")) == (409, "too_long")


def test_guards_check_messages_and_answers_to_questions_and_their_reasons_stay_private(llm, agent, visitor):
    @guard(on="input")
    def polite(text):
        if "fool" in text:
            raise Blocked("Rule 12 forbids it.")
        return text

    agent(chat="public", guards=[polite, "redact_cards"], tools=[ask_user])
    llm.script(use("ask_user", question="Why?"))
    customer = visitor()
    refusals = [customer.send("You fool")]
    customer.send("My card is 4111 1111 1111 1111")
    work_off()
    refusals.append(customer.send("You fool"))

    expected = {"error": {"code": "blocked", "message": "Sorry, the assistant cannot help with that."}}
    assert [(each.status_code, each.json()) for each in refusals] == [(400, expected)] * 2
    [(text, state, _)] = told(customer)
    assert ("4111" in text, state) == (False, "asking")
