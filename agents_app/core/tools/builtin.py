"""The built-in tools that the runtime handles itself: `final_answer` and `ask_user`."""

from typing import Any

from pydantic import BaseModel

from ..errors import ToolError
from ..jsonvalues import JSONObject, loads
from ..schemas import closed_object, output_models, problems, wrap
from .tool import TOOLS, Tool

FINAL_ANSWER = "final_answer"
READ_RESULT = "read_result"
OFF_SCHEMA = "The answer does not match the required schema"


class FinalAnswer(Tool, register=False):
    name = FINAL_ANSWER
    description = "Give your final answer. This ends the task."
    read_only = True

    def __init__(self, output_schema: JSONObject | None = None, output_model: type[BaseModel] | None = None) -> None:
        self.output_schema, self.output_model = output_schema, output_model
        # Some providers reject a property without a type. So say "string", although any value is accepted.
        self.input_schema = wrap("answer", output_schema or {"type": "string", "description": "The answer."})

    def validate(self, arguments: Any) -> JSONObject:
        if found := problems(closed_object({"answer": {}}, ["answer"]), arguments):
            raise ToolError(f'Invalid arguments for "{self.name}": {found}.', code="invalid_arguments")
        return {"answer": self.accept(arguments["answer"])}

    def accept(self, answer: Any) -> Any:
        """Validate the answer against the output schema. JSON inside a string is parsed, as models often send it so."""
        if self.output_schema is None:
            return answer
        found = problems(self.output_schema, answer)
        if found and isinstance(answer, str):
            try:
                answer = loads(answer.strip().removeprefix("```json").strip("`"))
                found = problems(self.output_schema, answer)
            except ValueError:
                pass
        if found:
            raise ToolError(f"{OFF_SCHEMA}: {found}.", code="invalid_result")
        self.check_model(answer)
        return answer

    def check_model(self, answer: Any) -> None:
        """Run the pydantic model's own validators, on an answer that matches its schema."""
        if self.output_model and (found := output_models.problems(self.output_model, answer)):
            raise ToolError(f"{OFF_SCHEMA}: {found}.", code="invalid_result")

    def execute(self, answer: Any) -> Any:
        return answer


class AskUser(Tool, register=False):
    """The run waits, holding no worker, until a person answers."""

    name = "ask_user"
    description = "Ask the person who gave you the task a question, and wait for the answer."
    inputs = {"question": {"type": "string", "minLength": 1}}
    read_only = True
    needs_run = True

    def execute(self, question: str) -> Any:
        raise ToolError("ask_user works only inside a run.")


final_answer = FinalAnswer()
ask_user = AskUser()
TOOLS.add(ask_user.name, ask_user.module, ask_user)
