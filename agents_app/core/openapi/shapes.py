"""The parts of an OpenAPI file that the import reads. Other keys are ignored."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, ConfigDict, Field, model_validator
from pydantic.alias_generators import to_camel

from ..jsonvalues import JSONObject, clean
from ..validation import Checked

Prose = Annotated[str, BeforeValidator(lambda value: clean(str(value)).replace("\0", "").strip())]
Requirement = dict[str, list[str] | None]


class Part(Checked):
    model_config = ConfigDict(extra="ignore", alias_generator=to_camel)

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, data: Any) -> Any:
        """In YAML, a key with nothing after it is null."""
        return {key: value for key, value in data.items() if value is not None} if isinstance(data, dict) else data


class Variable(Part):
    default: Prose = ""


class Server(Part):
    url: Prose = ""
    variables: dict[str, Variable] = {}


class Encoding(Part):
    style: str = ""
    explode: bool | None = None
    content_type: str = ""


class Content(Part):
    value_schema: JSONObject | bool = Field({}, alias="schema")
    encoding: dict[str, Encoding] = {}


class Parameter(Content, Encoding):
    name: Prose
    place: Literal["path", "query", "header", "cookie"] = Field(alias="in")
    description: Prose = ""
    required: bool = False
    content: dict[str, Content] = {}
    spans_segments: Any = Field(False, alias="x-multi-segment")


class Body(Part):
    description: Prose = ""
    required: bool = False
    content: dict[str, Content | None] = {}


class Operation(Part):
    summary: Prose = ""
    description: Prose = ""
    deprecated: bool = False
    parameters: list[Any] = []
    request_body: JSONObject | None = None
    responses: JSONObject = {}
    security: list[Requirement] | None = None
    servers: list[Server] = []


class Flow(Part):
    token_url: Prose = ""


class Scheme(Part):
    type: str
    description: Prose = ""
    scheme: str = ""
    name: str = ""
    place: str = Field("", alias="in")
    flows: JSONObject = {}


class Info(Part):
    title: Prose = ""


class Components(Part):
    security_schemes: JSONObject = {}


class Root(Part):
    info: Info = Field(default_factory=Info)
    servers: list[Server] = []
    security: list[Requirement] = []
    components: Components = Field(default_factory=Components)
