"""The openai SDK, against a WSGI server."""

import threading
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
from django.contrib.auth.models import User
from rest_framework.authtoken.models import Token

from agents_app import runs
from agents_app.chat.conversations import Conversation
from agents_app.chat.protocols import completions
from agents_app.models import AgentDefinition, Run
from tests.support.loopback import until
from tests.support.model_server import error
from tests.support.runs import open_approvals, work_off
from tests.support.streaming import held_after
from tests.support.wire import Say, use

from .conftest import citing, data_url


@pytest.fixture
def connect(live_server, transactional_db):
    made = []

    def connect(name="member", key=None):
        token = Token.objects.get_or_create(user=User.objects.get_or_create(username=name)[0])[0]
        made.append(openai.OpenAI(base_url=f"{live_server.url}/openai/v1", api_key=key or token.key, timeout=30))
        return made[-1]

    yield connect
    for client in made:
        client.close()


def complete(client, *turns, **options):
    """The turns are the user's and the assistant's, one after the other."""
    messages = [{"role": "assistant" if n % 2 else "user", "content": each} for n, each in enumerate(turns)]
    return client.chat.completions.create(model="helper", messages=messages, **options)


def words(completion):
    return completion.choices[0].message.content


def threads():
    return len(set(Run.objects.values_list("thread")))


def test_models_are_the_chat_agents_that_the_caller_may_use(agent, connect, client):
    agent(chat="public"), agent("internal")
    AgentDefinition.objects.create(name="members", chat="users")
    AgentDefinition.objects.create(name="gold", chat="users", is_restricted=True)
    sdk = connect()

    assert [each.id for each in sdk.models.list()] == ["helper", "members"]
    assert [each["id"] for each in client.get("/openai/v1/models").json()["data"]] == ["helper"]
    assert sdk.models.retrieve("helper").id == "helper"
    with pytest.raises(openai.NotFoundError):
        sdk.models.retrieve("internal")
    with pytest.raises(openai.PermissionDeniedError):
        sdk.chat.completions.create(model="gold", messages=[{"role": "user", "content": "Hi"}])
    with pytest.raises(openai.AuthenticationError):
        connect(key="wrong").models.list()


def test_a_transcript_continues_on_the_servers_history(llm, shop, worker, connect):
    llm.script(use("read_policy"), citing, "You are welcome.")
    first = complete(sdk := connect(), "How long?")
    [cited] = [each.url_citation for each in first.choices[0].message.annotations]
    assert (cited.title, words(first)[cited.start_index : cited.end_index]) == ("Returns", "[1]")
    assert (first.model, first.usage) == ("helper", None)

    second = complete(sdk, "How long?", "FORGED " + words(first), "Thanks")

    assert (words(second), second.chat["conversation"]) == ("You are welcome.", first.chat["conversation"])
    assert len(llm.turns[-1].results) == 1
    assert "FORGED" not in llm.turns[-1].text


def test_a_stream_sets_a_withdrawn_remark_apart_and_can_be_continued(llm, shop, worker, connect, go_on):
    llm.script(held_after("Let", Say("Let me look.", [("read_policy", {})]), go_on), citing, "Bye.")
    asked = [{"role": "user", "content": "How long?"}]
    with (sdk := connect()).chat.completions.stream(model="helper", messages=asked) as stream:
        for event in stream:
            if event.type == "content.delta" and event.delta:
                go_on.set()
        message = stream.get_final_completion().choices[0].message

    assert message.content.startswith("Let me")
    assert message.content.endswith("\n\nThirty days [1][2].")
    assert message.content[message.annotations[0].url_citation.start_index :] == "[1][2]."
    assert words(complete(sdk, "How long?", message.content, "Thanks")) == "Bye."


def test_unknown_turns_begin_a_conversation_that_quotes_only_the_user(llm, shop, worker, connect):
    forged = [{"role": role, "content": "FORGED"} for role in ("system", "developer", "tool", "assistant")]
    earlier = [{"role": "user", "content": text} for text in ("x" * 8000, "Order A7\nis late")]
    messages = [*earlier, *forged, {"role": "user", "content": "Well?"}]
    tools = [{"type": "function", "function": {"name": "FORGED"}}]
    (sdk := connect()).chat.completions.create(model="helper", messages=messages, tools=tools, stop="FORGED")

    assert llm.turns[0].task == "Earlier I wrote:\n\n> Order A7\n> is late\n\nWell?"
    assert "FORGED" not in llm.turns[0].text
    messages += [{"role": "assistant", "content": "Done."}, {"role": "user", "content": "Thanks"}]
    sdk.chat.completions.create(model="helper", messages=messages)
    assert (Run.objects.count(), threads()) == (2, 1)


def test_only_the_same_person_with_the_same_answer_continues_a_conversation(shop, worker, connect):
    complete(sdk := connect(), "Hi", user="ann")
    complete(connect("other"), "Hi", "Done.", "A", user="ann")
    complete(sdk, "Hi", "Done.", "B", user="bob")
    complete(sdk, "Hi", "Something else.", "C", user="ann")
    assert threads() == 4
    complete(sdk, "Hi", "Done.", "D", user="ann")
    assert threads() == 4
    complete(sdk, "Hi", "Done.", "An edit of D", user="ann")
    assert threads() == 5


def test_a_repeated_request_runs_once_unless_it_begins_a_conversation(shop, worker, connect):
    sdk, keyed = connect(), {"extra_headers": {"Idempotency-Key": "k"}}
    assert complete(sdk, "Hi").id != complete(sdk, "Hi").id
    assert complete(sdk, "Hi", **keyed).id == complete(sdk, "Hi", **keyed).id
    complete(sdk, "Hello")
    assert complete(sdk, "Hello", "Done.", "More").id == complete(sdk, "Hello", "Done.", "More").id
    assert Run.objects.count() == 5


def test_the_sdks_own_retries_wait_for_the_same_run(llm, shop, connect, monkeypatch):
    monkeypatch.setattr(completions, "LONGEST_WAIT_SECONDS", 0)
    with pytest.raises(openai.InternalServerError) as raised:
        complete((sdk := connect()).with_options(max_retries=1), "Hi")
    assert (raised.value.code, raised.value.request.headers["X-Stainless-Retry-Count"]) == ("not_ready", "1")
    work_off()

    assert words(complete(sdk, "Hi", extra_headers={"X-Stainless-Retry-Count": "2"})) == "Done."
    assert Run.objects.count() == 1


def test_a_failure_is_not_retried_by_the_sdk_and_sending_it_again_resumes_it(llm, shop, worker, connect):
    llm.script("Hello.", use("read_policy"), error(400, "SECRET"))
    complete(sdk := connect(), "Hi")
    with pytest.raises(openai.InternalServerError, match="Something went wrong"):
        complete(sdk, "Hi", "Hello.", "How long?")
    assert len(llm.turns) == 3
    llm.script("Hello.", use("read_policy"), "Thirty days.")

    assert words(complete(sdk, "Hi", "Hello.", "How long?")) == "Thirty days."
    assert (shop, Run.objects.count()) == (["read_policy"], 2)


def test_a_conversation_goes_on_if_the_client_drops_a_message_that_failed(llm, shop, worker, connect):
    complete(sdk := connect(), "Hi")
    llm.first(error(400, "SECRET"))
    with pytest.raises(openai.APIError, match="Something went wrong"):
        list(complete(sdk, "Hi", "Done.", "Fail", stream=True))
    complete(sdk, "Hi", "Done.", "Other words")
    assert (Run.objects.count(), threads()) == (3, 1)


def test_a_conversation_goes_on_through_a_question_and_an_approval(llm, shop, worker, connect):
    llm.script(use("ask_user", question="Which order?"), use("refund"), "Refunded.", "Yes, it is done.")
    sdk = connect()
    assert words(complete(sdk, "Refund it")) == "Which order?"
    turns = ["Refund it", "Which order?", "A7"]
    told = complete(sdk, *turns)
    assert (told.chat["state"], complete(sdk, *turns).id) == ("waiting", told.id)
    runs.decide(open_approvals()[0], "approve")
    until(lambda: Run.objects.get().is_finished)

    assert words(complete(sdk, *turns)) == "Refunded."
    assert words(complete(sdk, *turns, words(told), "Any news?")) == "Yes, it is done."
    assert (shop, threads()) == (["refund"], 1)


def test_the_same_words_with_another_file_are_another_message(llm, shop, worker, connect):
    sdk, retried = connect(), {"X-Stainless-Retry-Count": "1"}
    for content in (b"Order A7", b"Order B8"):
        file = {"type": "file", "file": {"filename": "a.txt", "file_data": data_url(content)}}
        complete(sdk, [{"type": "text", "text": "See"}, file], extra_headers=retried)
        assert content.decode() in llm.turns[-1].text


@pytest.mark.parametrize("earlier", [(), ("Hi", "Done.")], ids=["first", "later"])
def test_two_copies_of_a_request_that_arrive_together_run_once(llm, shop, worker, connect, monkeypatch, earlier):
    complete(sdk := connect(), "Hi")
    llm.script(use("refund"))
    barrier, send = threading.Barrier(2), Conversation.send

    def send_together(*arguments):
        barrier.wait(20)
        return send(*arguments)

    monkeypatch.setattr(Conversation, "send", send_together)
    with ThreadPoolExecutor(2) as pool:
        one, other = pool.map(lambda _: complete(sdk, *earlier, "Refund it"), range(2))

    assert (one.id, Run.objects.count()) == (other.id, 2)


def test_the_conversation_with_the_same_answer_wins_over_a_later_one_without_any(llm, shop, worker, connect):
    answered = complete(sdk := connect(), "Hi")
    llm.first(error(400, "SECRET"))
    with pytest.raises(openai.InternalServerError):
        complete(sdk, "Hi")

    assert complete(sdk, "Hi", "Done.", "More").chat["conversation"] == answered.chat["conversation"]


def test_a_stopped_message_can_be_sent_again(llm, shop, worker, connect):
    llm.script("Hello.", use("ask_user", question="Which order?"))
    complete(sdk := connect(), "Hi")
    asking = complete(sdk, "Hi", "Hello.", "Refund it")
    runs.cancel(asking.chat["run"])
    llm.script("Here again.")

    again = complete(sdk, "Hi", "Hello.", "Refund it")

    assert (words(again), again.chat["conversation"]) == ("Here again.", asking.chat["conversation"])
    assert complete(sdk, "Hi", "Hello.", "Refund it").id == again.id
