"""Makes arguments for a schema, and has openapi-core judge the requests that they become."""

from urllib.parse import parse_qsl, urlsplit

from openapi_core import Config, OpenAPI
from openapi_core.testing import MockRequest
from werkzeug.datastructures import ImmutableMultiDict

from agents_app.core.schemas.branches import Branches, choices_of, kinds_of

TEXTS = {
    "uuid": "123e4567-e89b-12d3-a456-426614174000",
    "date": "2026-01-02",
    "date-time": "2026-01-02T03:04:05Z",
    "email": "a@example.com",
    "uri": "https://example.com/a",
    "byte": "QQ==",
}


def example(root, *, everything):
    """A value that fits the schema, with only what is required or with every property."""
    branches = Branches(root)

    def make(schema, depth):
        branch = branches.of(schema)[0]
        if choices := choices_of(branch):
            return choices[0]
        kinds = kinds_of(branch)
        if "properties" in branch or kinds == {"object"}:
            known = branch.get("properties", {})
            names = known if everything and depth < 4 else branch.get("required", ())
            return {name: make(known.get(name, {}), depth + 1) for name in names}
        if "string" in kinds:
            return TEXTS.get(branch.get("format"), "a b".ljust(branch.get("minLength", 0), "c"))[
                : branch.get("maxLength")
            ]
        if "array" in kinds:
            return [make(branch.get("items", {}), depth + 1)] * branch.get("minItems", 1 if depth < 4 else 0)
        if "integer" in kinds:
            return int(branch.get("minimum", 1))
        return {} if "object" in kinds else True

    return make(root, 0)


class Judge:
    """Reads a request as a server built on the OpenAPI file would."""

    def __init__(self, document, url):
        self.url = url
        self.api = OpenAPI.from_dict({**document, "servers": [{"url": url}]}, Config(spec_validator_cls=None))

    def read(self, seen):
        url = urlsplit(seen.path)
        cookies = dict(parse_qsl(seen.headers.get("cookie", "").replace("; ", "&")))
        request = MockRequest(
            self.url,
            seen.method,
            url.path,
            headers=seen.headers,
            cookies=cookies,
            data=seen.content or None,
            content_type=seen.headers.get("content-type", ""),
        )
        request.parameters.query = ImmutableMultiDict(parse_qsl(url.query, keep_blank_values=True))
        result = self.api.unmarshal_request(request)
        assert not result.errors, ([f"{error}: {error.__cause__}" for error in result.errors], seen)
        return result
