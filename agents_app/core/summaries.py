"""Decides when a long history must be summarised, and shortens it for that. The stored steps are not changed."""

from .jsonvalues import dumps
from .llm.types import Message, Request, fixed_size, history_size
from .memory import AgentMemory, ReplyStep, SummaryStep

# Fewer than the usual four, because JSON and code take more tokens than prose.
_CHARACTERS_PER_TOKEN = 3
_FULL = 0.75
_WORTH_SUMMARISING = 0.1
_MAX_OVERFLOWS = 3
_SHORTEST_ENTRY = 200


def can_summarise(memory: AgentMemory) -> bool:
    messages = memory.to_messages()
    return len(messages) > 1 and memory.overflows <= _MAX_OVERFLOWS and not isinstance(memory.steps[-1], SummaryStep)


def is_nearly_full(request: Request, memory: AgentMemory, context_size: int | None) -> bool:
    if context_size is None:
        return False
    history = history_size(request.messages) // _CHARACTERS_PER_TOKEN
    fixed = fixed_size(request)
    last = memory.steps[-1]
    # Use the provider's token count for the last step if it is higher than our estimate.
    counted = last.usage.input_tokens + last.usage.output_tokens if isinstance(last, ReplyStep) else 0
    result = history_size(last.to_messages()[-1:]) // _CHARACTERS_PER_TOKEN
    used = max(history + fixed // _CHARACTERS_PER_TOKEN, counted + result)
    # When the tools alone nearly fill the context, a summary of a few short steps would lose them and gain nothing.
    return used > context_size * _FULL and used - fixed // _CHARACTERS_PER_TOKEN > context_size * _WORTH_SUMMARISING


def transcript(memory: AgentMemory, context_size: int | None) -> str:
    """Return the history as text that fills at most half the context. Each overflow error halves that again."""
    entries = [_entry(message) for message in memory.to_messages()]
    if any(isinstance(step, SummaryStep) for step in memory):
        entries[:2] = ["\n\n".join(entries[:2])]
    whole = sum(map(len, entries))
    room = min(whole, (context_size or whole) * _CHARACTERS_PER_TOKEN // 2) >> memory.overflows
    limit = max(map(len, entries))
    # Clip the longest entries first. The first entry gets extra room, because it holds the task and the last summary.
    first, rest = _clip(entries[0], max(room // 2, _SHORTEST_ENTRY)), entries[1:]
    while limit > _SHORTEST_ENTRY and len(first) + sum(min(len(entry), limit) for entry in rest) > room:
        limit = limit * 3 // 4
    later = "\n\n".join(_clip(entry, limit) for entry in rest)
    return f"{first}\n\n{_clip(later, max(room - len(first), _SHORTEST_ENTRY) + 2 * len(rest))}"


def _entry(message: Message) -> str:
    calls = [f"Call {call.id}: {call.name} {dumps(call.arguments)}" for call in message.calls]
    speaker = f"Result of {message.call_id}" if message.role == "tool" else message.role.capitalize()
    return "\n".join([f"{speaker}: {message.text}", *calls])


def _clip(text: str, limit: int) -> str:
    half = max(limit - 7, 2) // 2
    return text if len(text) <= limit else f"{text[:half]} [...] {text[-half:]}"
