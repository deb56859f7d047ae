"""The shape of a declared tool's parameter."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, StrictBool, ValidationInfo, model_validator

from ..jsonvalues import JSONObject
from ..schemas import check_schema, problems
from ..validation import Checked, Label, Text, is_pinned

Place = Literal["path", "query", "header", "cookie", "body"]
Style = Literal["form", "spaceDelimited", "pipeDelimited", "deepObject", "json"]

HTTP_KEYS = {"place": "in", "sent_as": "sent_as", "style": "style", "explode": "explode"}
_KEYWORDS = {"max_length": "maxLength", "min_length": "minLength", "max_items": "maxItems"}
OPENAPI_FORMATS = ("int32", "int64", "float", "double", "byte", "binary", "password")
"""These describe a value, and are not checked."""
_NOT_KEYWORDS = {"name", "required", "allow_slash", "from_context", "items", "value_schema", *HTTP_KEYS}
_Bound = Annotated[float, Field(ge=-(2**53), le=2**53)]
_Key = Annotated[Label, Field(min_length=1)]


class Items(Checked):
    type: Literal["string", "integer", "number", "boolean", "array", "object"] = "string"
    max_length: int | None = None
    pattern: Annotated[str, Field(min_length=1)] | None = None

    @property
    def json_schema(self) -> JSONObject:
        given = self.model_dump(exclude_none=True, exclude=_NOT_KEYWORDS)
        return {_KEYWORDS.get(key, key): value for key, value in given.items()}


class Parameter(Items):
    name: _Key
    required: StrictBool = False
    description: Text | None = None
    default: Any = None
    enum: list[Any] | None = None
    minimum: _Bound | None = None
    maximum: _Bound | None = None
    min_length: int | None = None
    max_items: int | None = None
    format: str | None = None
    items: Items | None = None
    value_schema: JSONObject | None = Field(None, alias="schema")
    """A JSON Schema, for what the other keys cannot say. They are laid over it."""
    from_context: _Key | None = None
    """The key of the run's context that fills it. The model is then not offered it."""
    allow_slash: bool = False
    place: Place | None = Field(None, alias="in")
    sent_as: _Key | list[_Key] | None = None
    """The API's name for it. In a body, a list of keys nests it, and an empty list makes it the whole body."""
    style: Style | None = None
    explode: StrictBool | None = None

    @property
    def json_schema(self) -> JSONObject:
        own = super().json_schema
        if self.type == "array" and self.items:
            own["items"] = self.items.json_schema
        if self.value_schema is None:
            # OpenAI refuses an array whose items are not described.
            return {**own, "items": own.get("items", {})} if self.type == "array" else own
        if self.type == "string":  # That is only the default, so the schema decides.
            del own["type"]
        return {**self.value_schema, **own}

    @property
    def json_type(self) -> str:
        """The one type that it has when it is not null, or "" if there is no such type."""
        stated = self.type if self.value_schema is None else self.json_schema.get("type")
        kinds = [kind for kind in (stated if isinstance(stated, list) else [stated]) if kind != "null"]
        return kinds[0] if len(kinds) == 1 and isinstance(kinds[0], str) else ""

    @property
    def sent_keys(self) -> list[str]:
        sent_as = self.name if self.sent_as is None else self.sent_as
        return [sent_as] if isinstance(sent_as, str) else sent_as

    def check_values(self, shared: JSONObject) -> None:
        """Raise unless the schema is sound and its own values fit it. `shared` holds the tool's `$defs`."""
        schema = check_schema({**self.json_schema, **shared})
        if self.minimum is not None and self.maximum is not None and self.minimum > self.maximum:
            raise ValueError(f'the minimum of "{self.name}" is above its maximum')
        for choice in (self.enum or ()) if self.value_schema is None else ():
            if found := problems({"type": self.type}, choice):
                raise ValueError(f'the enum of "{self.name}" is not valid: {found}')
        if self.default is not None and (found := problems(schema, self.default)):
            raise ValueError(f'the default of "{self.name}" is not valid: {found}')

    @model_validator(mode="after")
    def _is_sound(self, info: ValidationInfo) -> Self:
        if self.from_context and (self.default is not None or "default" in (self.value_schema or ())):
            raise ValueError(f'"{self.name}" has from_context, so it must fail without a value. Remove its default')
        # A schema may refer to the tool's definitions, so the tool checks it.
        if self.value_schema is None and not is_pinned(info):
            self.check_values({})
        return self


def file_schema(schema: JSONObject) -> JSONObject:
    """Return the schema, or that of its items, if it is a file's. Otherwise return an empty one."""
    return next((s for s in (schema, schema.get("items")) if isinstance(s, dict) and s.get("format") == "binary"), {})
