import json

import pytest

SORTER = """
backend.base_url = "{url}"
tools = [
    {{ name = "look", method = "GET", path = "/look" }},
    {{ name = "peek", method = "GET", path = "/peek", requires_approval = true }},
    {{ name = "pay", method = "POST", path = "/pay" }},
]

[[delegation_backends]]
name = "haiku"
provider = "anthropic"
model = "claude-haiku-4-5"

[[delegation_backends]]
name = "thrifty"
model = "gpt-4o"
cascade = {{ first = [{{ model = "gpt-4o-mini" }}, "haiku"], agree_on = ["answer"], {more} }}

[[agents]]
name = "sorter"
provider = "openai"
model = "gpt-4o"
tools = ["look", "peek", "pay", "ask_user"]
output_schema = {{ type = "object", properties = {{ answer = {{}}, sure = {{ type = "number" }} }} }}

[[agents]]
name = "boss"
provider = "openai"
model = "boss"
delegations = [{{ agent = "sorter", backend = "thrifty" }}]
"""
MINI, HAIKU, FULL = "gpt-4o-mini", "claude-haiku-4-5", "gpt-4o"


def says(answer, **more):
    return json.dumps({"answer": answer, **more})


@pytest.fixture
def shop(loopback):
    return loopback(lambda seen: f'"real {seen.path}"')


@pytest.fixture
def thrifty(load, shop):
    """Load a cascade of two drafts, with these further keys."""
    return lambda more="audit = 0": load(SORTER.format(url=shop.url, more=more))
