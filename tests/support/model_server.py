"""A model server that speaks all three formats, and is as strict as the real ones."""

import json
from dataclasses import dataclass

from . import strict, wire
from .loopback import Loopback, Raw
from .wire import Say

FORMATS = {"/chat/completions": "chat", "/responses": "responses", "/messages": "messages"}


@dataclass
class Turn:
    """A request, as a script sees it."""

    format: str
    body: dict
    number: int
    """How many replies the history already holds."""
    results: list

    @property
    def text(self):
        return json.dumps(self.body, ensure_ascii=False)

    @property
    def tools(self):
        return [tool.get("function", tool)["name"] for tool in self.body.get("tools", ())]

    @property
    def task(self):
        content = next(m for m in self.body.get("messages") or self.body["input"] if m["role"] == "user")["content"]
        return content if isinstance(content, str) else content[0]["text"]

    def events(self, say):
        return getattr(wire, self.format)(say, self.body["model"], True)


def error(status, message, headers=None, **details):
    return Raw({"type": "error", "error": {"message": message, **details}}, status, headers=headers or {})


def stream(events, **options):
    return Raw(wire.sse(events), content_type="text/event-stream", **options)


def slowly(say, go_on):
    """A line of a script on Chat Completions: the first half of its text, and the rest once `go_on` is set."""

    def parts(events):
        yield wire.sse(events[:2])
        go_on.wait(60)
        yield wire.sse(events[2:])

    say = Say(say) if isinstance(say, str) else say
    return lambda turn: Raw(parts(turn.events(say)), content_type="text/event-stream")


class ModelServer(Loopback):
    def __init__(self):
        super().__init__()
        self.scripts, self.faults, self.turns, self.rejections = {}, [], [], []

    def script(self, *lines, model=None):
        """One line for each reply, by its place in the history. The last line serves from there on."""
        self.scripts[model] = lines

    def first(self, *lines):
        """Serve these once each, before any script."""
        self.faults += lines

    def turns_of(self, model):
        return [turn for turn in self.turns if turn.body["model"] == model]

    def handle(self, seen):
        name = next(name for ending, name in FORMATS.items() if seen.path.partition("?")[0].endswith(ending))
        try:
            history = getattr(strict, name)(seen.body)
        except strict.Rejected as rejection:
            self.rejections.append(str(rejection))
            return error(400, str(rejection), type="invalid_request_error")
        turn = Turn(name, seen.body, history.turns, history.results)
        self.turns.append(turn)
        lines = self.scripts.get(seen.body["model"]) or self.scripts.get(None) or ["Done."]
        line = self.faults.pop(0) if self.faults else lines[min(turn.number, len(lines) - 1)]
        line = line(turn) if callable(line) else line
        if isinstance(line, Raw):
            return line
        say = Say(line) if isinstance(line, str) else line
        return (
            stream(turn.events(say)) if seen.body.get("stream") else getattr(wire, name)(say, seen.body["model"], False)
        )

    @property
    def environment(self):
        return {
            "OPENAI_BASE_URL": f"{self.url}/v1",
            "OPENAI_API_KEY": "openai-test-key",
            "ANTHROPIC_BASE_URL": self.url,
            "ANTHROPIC_API_KEY": "anthropic-test-key",
        }
