"""A pydantic model as an agent's `output_schema`."""

import json
from datetime import date, datetime
from decimal import Decimal
from enum import Enum
from typing import Annotated, Literal
from uuid import UUID

import pytest
from pydantic import AliasPath, BaseModel, ConfigDict, Field, HttpUrl, RootModel, field_validator

from agents_app import CodeAgent, ConfigurationError, ToolCallingAgent, delegate_to, runs
from agents_app.definitions import lookup
from tests.support.formats import every_format
from tests.support.runs import calls, fresh
from tests.support.wire import use


class Urgency(Enum):
    LOW = "low"
    HIGH = "high"


class Refund(BaseModel):
    amount: Decimal
    due: date


class Verdict(BaseModel):
    model_config = ConfigDict(strict=True)

    urgency: Urgency
    ticket_id: int = Field(alias="ticketId")
    refund: Refund | None = None
    tags: list[str] = []

    @field_validator("ticket_id")
    @classmethod
    def is_ours(cls, number):
        if number > 100:
            raise ValueError("there is no such ticket")
        return number + 1000


GOOD = {"urgency": "high", "ticketId": 7, "refund": {"amount": "1.50", "due": "2026-01-02"}}
BAD = {**GOOD, "ticketId": 700}
PARSED = Verdict(urgency=Urgency.HIGH, ticketId=7, refund=Refund(amount=Decimal("1.50"), due=date(2026, 1, 2)))
CORRECTION = "ticketId: there is no such ticket"


@every_format
@pytest.mark.parametrize("say", [json.dumps, lambda answer: use("final_answer", answer=answer)], ids=["text", "call"])
def test_a_validators_failure_is_a_correction_and_the_answer_is_an_instance(llm, agent, served, say):
    llm.script(say(BAD), say(GOOD))
    run = runs.run(agent(output_schema=Verdict, **served), "Go")
    assert (run.output, run.parsed_output) == (GOOD, PARSED)
    assert CORRECTION in llm.requests[-1].content.decode()


def test_a_code_agent_is_corrected_too(llm, transactional_db):
    class Coder(CodeAgent):
        name, provider, model, output_schema = "coder", "openai", "coder", Verdict

    llm.script(*(f"<code>final_answer({answer!r})</code>" for answer in (BAD, GOOD)))
    run = runs.run(Coder, "Go")
    assert run.parsed_output == PARSED
    assert CORRECTION in calls(run)[0].error_message


def test_an_answer_that_stays_wrong_fails_the_run_which_then_has_no_parsed_output(llm, agent):
    llm.script(*[json.dumps(BAD)] * 3)
    run = runs.run(agent(output_schema=Verdict), "Go")
    assert (run.error_code, run.parsed_output) == ("invalid_result", None)
    assert CORRECTION in run.error_message


def test_the_validators_also_hold_for_a_sub_agent_on_another_backend(llm, agent):
    llm.script(use("judge", task="Judge"), "Done.", model="boss")
    llm.script(json.dumps(BAD), json.dumps(GOOD), model="claude-haiku-4-5")
    judge = delegate_to(
        agent("judge", output_schema=Verdict), backend={"provider": "anthropic", "model": "claude-haiku-4-5"}
    )
    assert runs.run(agent("boss", delegations=[judge]), "Go").children.get().parsed_output == PARSED


class Node(BaseModel):
    children: list["Node"]


class Cat(BaseModel):
    kind: Literal["cat"]


class Dog(BaseModel):
    kind: Literal["dog"]


class Mixed(BaseModel):
    pet: Annotated[Cat | Dog, Field(discriminator="kind")]
    at: datetime
    key: UUID
    link: HttpUrl
    pair: tuple[int, str]
    counts: dict[str, int]
    first: str = Field(validation_alias=AliasPath("names", 0))


MIXED = {
    "pet": {"kind": "dog"},
    "at": "2026-01-02T03:04:05Z",
    "key": str(UUID(int=1)),
    "link": "https://example.com/",
    "pair": [1, "a"],
    "counts": {"a": 1},
    "first": "Ann",
}


@every_format
@pytest.mark.parametrize(
    ("model", "answer"), [(Node, {"children": [{"children": []}]}), (RootModel[list[int]], [1, 2]), (Mixed, MIXED)]
)
def test_other_shapes_of_model(llm, agent, served, model, answer):
    llm.script(json.dumps(answer))
    parsed = runs.run(agent(output_schema=model, **served), "Go").parsed_output
    assert (type(parsed), parsed.model_dump(mode="json")) == (model, answer)


def test_the_version_the_api_and_a_saved_agent_hold_the_json_schema(llm, agent, tmp_path, admin_client):
    llm.script(json.dumps(GOOD))
    judge, schema = agent("judge", output_schema=Verdict), Verdict.model_json_schema()
    lookup.mirror_python()
    assert runs.start(judge, "Go").version.spec["output_schema"] == schema
    assert admin_client.get("/api/v1/agents/judge/").json()["output_schema"] == schema

    loaded = ToolCallingAgent.from_folder(judge.save(tmp_path))
    assert loaded.output_schema == schema
    assert runs.run(loaded, "Go").parsed_output == GOOD


def test_an_answer_that_no_longer_fits_the_model_says_so(llm, agent):
    llm.script(json.dumps(GOOD))
    run = runs.run(agent(output_schema=Verdict), "Go")
    agent(output_schema=Refund)
    with pytest.raises(ConfigurationError, match="no longer fits Refund"):
        _ = fresh(run).parsed_output


class Opaque(BaseModel, arbitrary_types_allowed=True):
    thing: ToolCallingAgent


class Unfinished(BaseModel):
    thing: "Missing"  # noqa: F821


@pytest.mark.parametrize(
    ("declared", "words"),
    [(list[int], "RootModel"), (PARSED, "model's class"), (Opaque, "no JSON Schema"), (Unfinished, "Missing")],
)
def test_what_gives_no_schema_is_refused_at_the_start(agent, declared, words):
    with pytest.raises(ConfigurationError, match=f'Agent "helper": output_schema.*{words}'):
        runs.start(agent(output_schema=declared), "Go")
