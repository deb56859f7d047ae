"""Rewrites a reply before it is stored, so that it holds no answer that the guards have not passed."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any
from uuid import uuid4

from ..agents import MultiStepAgent
from ..code.blocks import text_around
from ..errors import Failure, ToolError
from ..jsonvalues import JSONObject, as_text, same
from ..llm.types import Decision
from ..memory import WITHHELD, ActionStep, CallStatus, ReplyStep, ToolCall
from ..reading import loose_json
from ..reading.answers import read_answer
from ..schemas.checking import broken_rules
from ..tools.builtin import FINAL_ANSWER, OFF_SCHEMA
from .checker import Checker, is_text
from .guard import Blocked, TryAgain

_WITHHELD_CODE = f"# {WITHHELD}"
_REFUSED = "The block ended at its answer. What it did to variables is undone, and its calls stay made."


class AnswerCheck:
    def __init__(self, agent: MultiStepAgent, checker: Checker) -> None:
        self.agent, self.checker = agent, checker

    def reply(self, step: ReplyStep, *, is_last_chance: bool) -> ReplyStep:
        """Return the step to store. Its thinking is left out, because models draft their answers there."""
        step = replace(step, thinking="")
        if not isinstance(step, ActionStep):
            return step
        if step.code:
            # Only running the code shows its answer, and the step is stored before that.
            if FINAL_ANSWER in step.code or is_last_chance:
                return replace(_bare(step), code=_WITHHELD_CODE, held_code=step.code)
            said = f"{step.text[: step.answer_start]}\n{text_around(step.answer_text, step.code)}".strip()
            return step if self._remark(said) == said else _with_code(step, step.code)
        if any(call.name == FINAL_ANSWER for call in step.tool_calls):
            return self._answer_call(step)
        if step.tool_calls or step.stop == "pause":
            return self._with_remark_checked(step)
        if ending := self.agent.ending(step):
            return self._answer_text(step, ending.output)
        text = self._remark(step.answer_text)
        fault = self.agent.fault(step) or Failure("refused", "The model refused.")
        if fault.code == "invalid_result" and step.stop == "end":
            fault = self._off_schema(step.answer_text)
        return _objecting(replace(_bare(step), text=text), fault)

    def block(self, step: ActionStep) -> ActionStep:
        """Return the step to store once its code has ended. Its last call may be an answer that is not stored yet."""
        code = step.held_code or step.code
        if not (step.tool_calls and step.tool_calls[-1].name == FINAL_ANSWER):
            if not step.held_code:
                return step
            shown = self._remark(code)
            return _with_code(step, _WITHHELD_CODE if shown == WITHHELD else shown)
        *others, call = step.tool_calls
        checked = self._check_call(call)
        if isinstance(checked, Failure):
            refused = replace(_with_code(step, _WITHHELD_CODE), tool_calls=tuple(others), observation=_REFUSED)
            return _objecting(refused, checked)
        step = replace(step, tool_calls=(*others, checked))
        if same(checked.result, call.result):
            return _with_code(step, code)
        return replace(_with_code(step, f"{_WITHHELD_CODE}\n{FINAL_ANSWER}({checked.result!r})"), observation="")

    def _answer_text(self, step: ActionStep, answer: Any) -> ActionStep:
        checked = self._check(answer)
        if isinstance(checked, Failure):
            return _objecting(_bare(step), checked)
        written = replace(_bare(step), text=as_text(checked))
        if (ending := self.agent.ending(written)) and same(ending.output, checked):
            return written
        # As text, it would be read as something else.
        call = ToolCall(wire_id=f"call_{uuid4().hex[:24]}", name=FINAL_ANSWER, arguments={})
        return replace(written, text="", tool_calls=(_answering(call, checked),))

    def _answer_call(self, step: ActionStep) -> ActionStep:
        answer = next(call for call in step.tool_calls if call.name == FINAL_ANSWER)
        others = tuple(call for call in step.tool_calls if call.name != FINAL_ANSWER)
        checked = self._check_call(answer)
        if isinstance(checked, ToolCall):
            return replace(_bare(step), text="", tool_calls=(*others, checked))
        # The call is left out and not failed. Some providers refuse a call that comes without its thinking.
        return _objecting(replace(_bare(step), tool_calls=() if checked.code == Blocked.code else others), checked)

    def _check_call(self, call: ToolCall) -> ToolCall | Failure:
        if call.error is None:
            checked = self._check(call.result)
            return checked if isinstance(checked, Failure) else _answering(call, checked)
        # These two errors quote the answer.
        if call.error.code == "invalid_arguments":
            return Failure(call.error.code, f'{FINAL_ANSWER} takes one argument, "answer".')
        if call.error.code == "invalid_result" and isinstance(call.arguments, dict):
            return self._off_schema(call.arguments.get("answer"))
        return call.error

    def _check(self, answer: Any) -> Any:
        """Return the answer to use, or a Failure."""
        try:
            checked = self.checker.check("answer", "answer", answer, self._fits, may_retry=True)
        except (Blocked, TryAgain) as refusal:
            return refusal.failure
        return answer if same(checked, answer) else self.agent.final_answer.accept(checked)

    def _fits(self, answer: Any) -> bool:
        try:
            self.agent.final_answer.accept(answer)
        except ToolError:
            return False
        return True

    def _off_schema(self, answer: Any) -> Failure:
        """Say what is wrong with the answer, without quoting anything that the guards have not passed."""
        schema = self.agent.final_answer.output_schema or {}
        if isinstance(answer, str):
            with suppress(ValueError):
                try:
                    answer = read_answer(answer, schema)[0]
                except ToolError:
                    answer = loose_json.parse(answer)
        if rules := broken_rules(schema, answer):
            return Failure("invalid_result", f"{OFF_SCHEMA}. It breaks: {rules}.")
        try:
            # Only a pydantic validator objects. Let it say why, about the guarded answer.
            self.agent.final_answer.accept(self.checker.check("answer", "answer", answer, may_retry=True))
        except (Blocked, TryAgain, ToolError) as error:
            return error.failure
        return Failure("invalid_result", f"{OFF_SCHEMA}.")

    def _remark(self, text: str) -> str:
        """Check text that is not an accepted answer, but may hold one. A refusal only withholds it."""
        if not text.strip():
            return text
        if self.agent.output_schema:  # Its guards are written for structured values.
            return WITHHELD
        try:
            return str(self.checker.check("answer", "remark", text, is_text)).strip() or WITHHELD
        except Blocked:
            return WITHHELD

    def _with_remark_checked(self, step: ActionStep) -> ActionStep:
        if (text := self._remark(step.text)).strip() == step.text.strip():
            return step
        # Blocks that come as a list hold the text too. The provider wants the others back exactly as they were.
        opaque = _with_text(step.opaque, iter([text])) if isinstance(step.opaque, list) else step.opaque
        return replace(step, text=text, answer_start=0, opaque=opaque)


def _with_text(blocks: list[JSONObject], texts: Iterator[str]) -> list[JSONObject]:
    """Return a provider's blocks with other words in those that hold text. Any beyond `texts` are withheld."""

    def rewritten(block: JSONObject) -> JSONObject:
        if block.get("type") == "message":
            return {**block, "content": _with_text(block.get("content") or [], texts)}
        if block.get("type") in ("text", "output_text", "refusal"):
            return {**block, "refusal" if "refusal" in block else "text": next(texts, WITHHELD)}
        return block

    return list(map(rewritten, blocks))


def _bare(step: ActionStep) -> ActionStep:
    """Return the step without any of the model's own words. The notes on repairs quote them too."""
    decisions = tuple(each for each in step.decisions if each.action != "repair")
    return replace(step, text=WITHHELD, answer_start=0, opaque=None, original_calls=None, decisions=decisions)


def _with_code(step: ActionStep, code: str) -> ActionStep:
    text = WITHHELD if code == _WITHHELD_CODE else f"<code>\n{code}\n</code>"
    return replace(_bare(step), text=text, code=code, held_code=None)


def _objecting(step: ActionStep, failure: Failure) -> ActionStep:
    objection = Decision(action="objection", subject=failure.code, reason=failure.message)
    return replace(step, decisions=(*step.decisions, objection))


def _answering(call: ToolCall, answer: Any) -> ToolCall:
    return replace(call, arguments={"answer": answer}, status=CallStatus.SUCCEEDED, result=answer)
