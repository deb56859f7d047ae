"""Replies that stop halfway, for tests of what is shown meanwhile."""

import json

from .loopback import Raw
from .wire import sse


def with_argument_events(events):
    """Add the events in which the Responses format streams each call's arguments. Leave other formats as they are."""
    for index, event in enumerate(events):
        if (item := event.get("item", {})).get("type") == "function_call":
            yield {"type": "response.output_item.added", "output_index": index, "item": {**item, "arguments": ""}}
            half = len(item["arguments"]) // 2
            for part in (item["arguments"][:half], item["arguments"][half:]):
                yield {"type": "response.function_call_arguments.delta", "output_index": index, "delta": part}
        yield event


def held_after(words, say, go_on, *, breaks=False):
    """A line of a script, in any format, that waits for `go_on` after the event with these words in it."""

    def parts(events):
        has_waited = False
        for event in events:
            yield sse([event])
            if not has_waited and words in json.dumps(event):
                has_waited = go_on.wait(60)
                if breaks:
                    return

    return lambda turn: Raw(parts(with_argument_events(turn.events(say))), content_type="text/event-stream")
