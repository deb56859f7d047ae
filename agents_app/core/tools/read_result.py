"""Reading more of a result that reached the model as an excerpt."""

from ..errors import ToolError
from ..memory import LONGEST_OBSERVATION, ActionStep, AgentMemory
from .builtin import READ_RESULT
from .tool import Tool

# Leaves room for the note at the end, so that a page is not itself cut.
_PAGE = LONGEST_OBSERVATION - 200


class ReadResult(Tool, register=False):
    name = READ_RESULT
    description = "Read more of a result that was cut."
    inputs = {"call_id": "string", "offset": {"type": "integer", "minimum": 0}}
    read_only = True

    def __init__(self, memory: AgentMemory) -> None:
        self.memory = memory

    def execute(self, call_id: str, offset: int) -> str:
        calls = (call for step in self.memory if isinstance(step, ActionStep) for call in step.tool_calls)
        text = next((call.text for call in calls if call.wire_id == call_id), None)
        if text is None:
            raise ToolError(f'No earlier call has the id "{call_id}".', code="invalid_arguments")
        end = offset + _PAGE
        more = f"\n[It goes on at offset {end}, and has {len(text)} characters.]" if end < len(text) else "\n[The end.]"
        return text[offset:end] + more
