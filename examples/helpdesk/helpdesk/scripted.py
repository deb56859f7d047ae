"""Scripts that stand in for a language model, so that the example runs offline. A real project has no such file."""

import json
import re
import time
from typing import Any

from agents_app import CallRequest, Request
from agents_app.testing import ScriptedModel, call


class ScriptedTriage(ScriptedModel):
    def __init__(self, model_id: str, **options: Any) -> None:
        super().__init__([look_up, promise_too_much, answer], model_id=model_id, **options)


def look_up(request: Request) -> list[CallRequest]:
    return [call("search_help", query=request.messages[0].text), call("customer_tickets")]


def promise_too_much(request: Request) -> CallRequest:
    """Give the guard something to send back, if the customer asks for a refund."""
    return answer(request, "We will refund you." if "refund" in request.messages[0].text.lower() else "")


def answer(request: Request, ending: str = "") -> CallRequest:
    results = [message.text for message in request.messages if message.role == "tool"]
    # A result with sources is JSON, and then a line on how to cite them.
    articles, tickets = (json.JSONDecoder().raw_decode(text)[0] for text in results[:2])
    cited = [f"{article['text']} {article['cite_as']}" for article in articles]
    is_billing = re.search(r"charg|invoice|refund", request.messages[0].text, re.IGNORECASE)
    verdict = {
        "team": "billing" if is_billing else "support",
        "urgent": len(tickets) > 1,
        "reply": " ".join([*cited, ending or "A person will decide what happens next."]),
    }
    return call("final_answer", answer=verdict)


class ScriptedAssistant(ScriptedModel):
    def __init__(self, model_id: str, **options: Any) -> None:
        super().__init__(chat, model_id=model_id, **options)


def chat(request: Request) -> list[CallRequest] | str:
    last = request.messages[-1]
    if last.role == "user":
        if re.search(r"ticket|status|news", last.text, re.IGNORECASE):
            return [call("ticket_in_view")]
        return [call("search_help", query=last.text)]
    time.sleep(0.8)  # Long enough to read the tool's status line.
    found = json.JSONDecoder().raw_decode(last.text)[0]
    if not found:
        said = "I found nothing on that. Please file a ticket, or ask on the page of the one that you mean."
    elif isinstance(found, dict):
        said = f"Ticket {found['id']} is with the **{found['team'] or 'triage'}** team."
    else:
        said = " ".join(f"{article['text']} {article['cite_as']}" for article in found)
    return f"{said}\n\n*Written by a script, and not a real model.*"
