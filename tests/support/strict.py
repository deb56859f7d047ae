"""What the real APIs reject. Each reader returns the tool results in a request, or raises Rejected."""

import json
import re

from . import schema_rules
from .wire import signature


class Rejected(Exception):
    pass


def require(condition, message):
    if not condition:
        raise Rejected(message)


def check_name(name):
    require(re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name), f"Invalid tool name {name!r}")


def check_schema(rules, schema):
    try:
        rules(schema)
    except AssertionError:
        raise Rejected(f"The schema breaks the rules of {rules.__name__}: {schema}") from None


def check_arguments(text):
    try:
        require(isinstance(json.loads(text), dict), "Arguments must be an object")
    except ValueError:
        raise Rejected("Arguments must be valid JSON") from None


class Pairing:
    """Every call gets exactly one result, before anything else is said."""

    def __init__(self):
        self.open, self.seen, self.results, self.turns = set(), set(), [], 0

    def call(self, call_id, name):
        check_name(name)
        require(call_id and call_id not in self.seen, f"Call ids must be unique and not empty: {call_id!r}")
        self.open.add(call_id)
        self.seen.add(call_id)

    def result(self, call_id, content):
        require(call_id in self.open, f"No call found for the result {call_id!r}")
        self.open.remove(call_id)
        self.results.append(content)

    def settled(self):
        require(not self.open, f"No tool output found for {sorted(self.open)}")
        return self


def chat(body):
    pairing = Pairing()
    require(body.get("tools") != [] and ("tools" in body or "tool_choice" not in body), "tools may not be empty")
    for tool in body.get("tools", ()):
        check_name(tool["function"]["name"])
        rules = schema_rules.gemini if "gemini" in body["model"] else schema_rules.openai
        check_schema(rules, tool["function"]["parameters"])
    for message in body["messages"]:
        if message["role"] == "tool":
            require(isinstance(message["content"], str), "A tool message holds only text")
            pairing.result(message["tool_call_id"], message["content"])
            continue
        pairing.settled()
        require(message.get("content") or message.get("tool_calls"), "A message needs content or tool_calls")
        pairing.turns += message["role"] == "assistant"
        for call in message.get("tool_calls", ()):
            check_arguments(call["function"]["arguments"])
            require(len(call["id"]) <= 40, "A call id may have at most 40 characters")
            pairing.call(call["id"], call["function"]["name"])
    return pairing.settled()


def messages(body):
    pairing = Pairing()
    require(body.get("max_tokens"), "max_tokens: Field required")
    require(
        body.get("thinking", {}).get("budget_tokens", 0) < body["max_tokens"], "The budget must be below max_tokens"
    )
    for tool in body.get("tools", ()):
        check_name(tool["name"])
        check_schema(schema_rules.anthropic, tool["input_schema"])
    for message in body["messages"]:
        require(message["content"], "Messages must have content")
        if message["role"] == "assistant":
            pairing.settled().turns += 1
        for block in message["content"]:
            _block(block, pairing, body["model"])
        if message["role"] == "user":
            pairing.settled()
    return pairing.settled()


def _block(block, pairing, model):
    if block["type"] == "tool_use":
        require(re.fullmatch(r"[A-Za-z0-9_-]+", block["id"]), "Invalid tool_use id")
        require(isinstance(block["input"], dict), "input must be an object")
        pairing.call(block["id"], block["name"])
    elif block["type"] == "tool_result":
        pairing.result(block["tool_use_id"], block["content"])
    elif block["type"] == "thinking":
        require(block.get("signature") == signature(model, block["thinking"]), "Thinking blocks cannot be modified")
    elif block["type"] == "text":
        require(block["text"].strip(), "Text blocks must not be empty")


def responses(body):
    pairing = Pairing()
    require(body.get("store") is False, "This server stores nothing")
    for tool in body.get("tools", ()):
        check_name(tool["name"])
        check_schema(schema_rules.openai, tool["parameters"])
    items = body["input"]
    from_model = [
        item.get("type") in ("reasoning", "function_call") or item.get("role") == "assistant" for item in items
    ]
    for position, item in enumerate(items):
        pairing.turns += from_model[position] and not (position and from_model[position - 1])
        if item.get("type") == "function_call":
            check_arguments(item["arguments"])
            pairing.call(item["call_id"], item["name"])
        elif item.get("type") == "function_call_output":
            pairing.result(item["call_id"], item["output"])
        else:
            pairing.settled()
        if item.get("type") == "reasoning":
            signed = signature(body["model"], item["summary"][0]["text"])
            require(item.get("encrypted_content") == signed, "The encrypted content could not be verified")
            require(any(from_model[position + 1 : position + 2]), "A reasoning item needs the item that followed it")
    return pairing.settled()
