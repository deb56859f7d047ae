"""The choices of the demo's scripted model. Every fact in an answer comes from a tool's real result."""

import json
import re
import time
from collections.abc import Callable
from dataclasses import replace
from decimal import Decimal
from typing import Any

from agents_app import Profile, Reply, Request
from agents_app.testing import ScriptedModel, call

NO_SCRIPT = (
    "I am the demo's scripted model, and I have no script for this task. "
    'I can handle a message that names an order, such as "Where is order 7?", '
    'and as the analyst "Who spent the most?". '
    "To connect a real model, set OPENAI_API_KEY or ANTHROPIC_API_KEY and start again."
)
_CATEGORIES = {
    "damaged": r"broke|crack|damag|chipped|dent",
    "billing": r"charg|invoice|bill|refund",
    "delivery": r"where|late|arriv|deliver|track",
}
# The two cheapest scripts each lack different words, which is what makes a cascade of them pay.
_FEWER_WORDS = {
    "scripted-tiny": {"damaged": r"broke|crack|damag"},
    "scripted-nano": {"billing": r"charg|bill|refund", "delivery": r"where|late|arriv|deliver"},
}
# Made up, in dollars per million input tokens, so that budgets and trials have something to count.
_PRICES = {"default": "2", "fast": "1", "small": "0.4", "tiny": "0.1", "nano": "0.05"}
_TOTALS = """I will add up each customer's orders.
<code>
spent = {}
for order in list_orders():
    if order["status"] != "refunded":
        spent[order["customer"]] = spent.get(order["customer"], 0) + order["total"]
print(spent)
</code>"""
_REPORT = """<code>
best = max(spent, key=lambda name: spent[name])
final_answer(f"{best} spent the most: {spent[best]:.2f} of {sum(spent.values()):.2f} in all.")
</code>"""
# Long enough that the steps can be watched arriving.
_THINKING_SECONDS, _WORD_SECONDS = 0.3, 0.02


class DemoModel(ScriptedModel):
    def __init__(self, model_id: str, *, paced: bool = True, **settings: Any) -> None:
        super().__init__(lambda request: _next_line(request, model_id), model_id=model_id, **settings)
        self.paced = paced

    @property
    def profile(self) -> Profile:
        price = Decimal(_PRICES.get(self.model_id.removeprefix("scripted-"), 0))
        return replace(super().profile, input_price=price, output_price=4 * price)

    def send(self, fitted: Any, on_text: Callable[[str], None]) -> Reply:
        def word_by_word(text: str) -> None:
            time.sleep(_THINKING_SECONDS)
            for word in re.findall(r"\s*\S+", text):
                on_text(word)
                time.sleep(_WORD_SECONDS)

        return super().send(fitted, word_by_word if self.paced else on_text)


def _next_line(request: Request, model_id: str) -> Any:
    # On a thread, only the latest task and what followed it count.
    starts = [at for at, m in enumerate(request.messages) if m.role == "user" and not m.text.startswith("Observation:")]
    request = replace(request, messages=request.messages[starts[-1] :])
    task = request.messages[0].text
    tools = {tool.name: tool for tool in request.tools}
    if not tools:
        return _analyst(task, request)
    if "category" in tools["final_answer"].parameters["properties"]["answer"].get("properties", {}):
        known = _CATEGORIES | _FEWER_WORDS.get(model_id, {})
        category = next((name for name, words in known.items() if re.search(words, task, re.I)), "other")
        return call("final_answer", answer={"category": category, "urgent": category == "damaged"})
    number = re.search(r"order\D{0,12}(\d{1,9})", task, re.I)
    if not number or "find_order" not in tools:
        return NO_SCRIPT
    return _support(task, int(number[1]), _results(request), set(tools))


def _analyst(task: str, request: Request) -> str:
    if not re.search(r"spen[dt]|revenue|sales|(best|top) customer", task, re.I):
        return f"<code>final_answer({NO_SCRIPT!r})</code>"
    return _REPORT if len(request.messages) > 1 else _TOTALS


def _support(task: str, number: int, results: dict[str, Any], tools: set[str]) -> Any:
    if "find_order" not in results:
        return Reply(text="I will look up the order.", calls=(call("find_order", order_id=number),))
    if isinstance(found := results["find_order"], dict):
        return f"I could not look up order {number}: {found.get('message', found)}"
    if not found:
        return f"I could not find order {number}. Please check the number."
    if "classify" in tools and "classify" not in results:
        return call("classify", task=task)
    declined = re.search(r"(\bno\b|\bnot\b|n't)[^.,!?]*refund", task, re.I)
    wants_refund = "refund" in task.lower() and not declined and found[0].get("status") != "refunded"
    if wants_refund and "refund_order" in tools and "refund_order" not in results:
        return call("refund_order", order_id=number)
    return _answer(found[0], results.get("classify"), results.get("refund_order"))


def _answer(order: dict[str, Any], label: Any, refund: Any) -> str:
    get = order.get
    total = f"{order['total']:.2f}" if isinstance(get("total"), float) else get("total")
    parts = [f"Order {get('id')} for {get('customer')} ({get('item')}, total {total}) is marked {get('status')}."]
    if isinstance(label, dict) and "category" in label:
        parts.append(
            f'We have filed your message under "{label["category"]}"{", as urgent" if label["urgent"] else ""}.'
        )
    if isinstance(refund, list) and refund:
        parts.append(f"We have now refunded {refund[0]['total']:.2f} on order {refund[0]['id']}.")
    elif refund is not None:
        parts.append(f"No refund was made. {refund.get('message', '') if isinstance(refund, dict) else ''}".strip())
    return " ".join(parts)


def _results(request: Request) -> dict[str, Any]:
    names = {asked.id: asked.name for message in request.messages for asked in message.calls}
    results = {}
    for message in (message for message in request.messages if message.role == "tool"):
        # A note comes first if a person changed the arguments.
        text = message.text.partition(". Result: ")[2] or message.text
        try:
            results[names[message.call_id]] = json.loads(text)
        except ValueError:
            results[names[message.call_id]] = {"message": text}
    return results
