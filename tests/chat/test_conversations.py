from agents_app.models import Run
from tests.support.runs import work_off


def test_a_visitor_holds_a_conversation_of_two_turns(llm, agent, visitor):
    agent(chat="public")
    llm.script("Hello **there**.", "Bye.")
    customer = visitor()

    assert customer.send("Hi").json()["exchanges"][0]["reply"]["state"] == "working"
    work_off()
    customer.send("Thanks")
    work_off()

    first, second = customer.exchanges()
    assert (first["text"], first["reply"]["html"]) == ("Hi", "<p>Hello <strong>there</strong>.</p>\n")
    assert (second["text"], second["reply"]["state"], second["reply"]["text"]) == ("Thanks", "answered", "Bye.")
    assert set(Run.objects.values_list("priority", "owner")) == {("interactive", None)}
    assert [each["title"] for each in customer.get("conversations/").json()["conversations"]] == ["Hi"]
