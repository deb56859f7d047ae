"""Sends oversized requests to the API in a process capped at 1 GB. Prints each answer and its time as JSON.

Run it with `python -m tests.support.oversized`.
"""

import json
import os
import resource
import time

import django

from .hostile import SENTENCE, SLOW_PATTERN, doubling, nested

PROPERTIES = {
    "words": {"pattern": r"^(\w+\s?)+$"},
    "slow": {"pattern": SLOW_PATTERN},
    "code": {"pattern": r"[a-z]+\d"},
    "rows": {"uniqueItems": True, "maxItems": 10},
    "few": {"items": {"properties": {"n": {"type": "integer"}}}, "maxItems": 10},
    "half": {"multipleOf": 0.5},
    "choice": {"$ref": "#/$defs/d0"},
}
SCHEMA = {"type": "object", "properties": PROPERTIES, "$defs": doubling("anyOf", False)["$defs"]}


def requests():
    def run(**body):
        return "runs", {"agent": "strict", "task": "Go", **body}

    def agent(**body):
        return "agents", {"name": "other", **body}

    yield "max_cost", *run(budget={"max_cost": "0e-100000000"})
    yield "max_cost of many digits", *run(budget={"max_cost": "0." + "1" * 2_000_000})
    yield "budget key self", *run(budget={"self": 1})
    yield "long budget key", *run(budget={"k" * 2_000_000: 1})
    yield "long field name", *run(**{"k" * 2_000_000: 1})
    yield "long agent name", *run(agent="k" * 2_000_000)
    yield "many options", *run(backend={f"option{n}": 1 for n in range(100_000)})
    yield "many fallbacks", *run(backend={"fallbacks": ["openai"] * 200_000})
    yield "many wrong items", *run(backend={"stop": [1] * 500_000})
    yield "sentence", *run(inputs={"words": SENTENCE})
    yield "slow pattern", *run(inputs={"slow": SENTENCE})
    yield "long text", *run(inputs={"code": "a" * 900_000})
    yield "uniqueItems", *run(inputs={"rows": [{"n": n} for n in range(1000)]})
    yield "maxItems", *run(inputs={"few": [{"n": n} for n in range(70_000)]})
    yield "multipleOf", *run(inputs={"half": 10**400})
    yield "doubling references", *run(inputs={"choice": "a" * 900_000})
    yield "many candidates", "trials", {"agent": "strict", "backends": ["openai"] * 200_000}
    yield "huge repeat", *agent(output_schema={"pattern": "a{99999999999999999999}"})
    yield "nested repeats", *agent(output_schema={"pattern": "((a{1000}){1000}){1000}"})
    yield "wide schema", *agent(output_schema={"allOf": [{}] * 200_000})
    yield "deep schema", *agent(output_schema=nested(100, "not"))
    yield "many parameters", "tools", {"name": "t", "sql": "x", "parameters": [{"name": f"p{n}"} for n in range(9000)]}


def main():
    resource.setrlimit(resource.RLIMIT_AS, (2**30, 2**30))
    resource.setrlimit(resource.RLIMIT_CPU, (120, 120))
    os.environ["DJANGO_SETTINGS_MODULE"] = "tests.settings"
    django.setup()
    from django.contrib.auth.models import User
    from django.core.management import call_command
    from django.test import Client

    # No run starts, so nothing is sent to this address.
    os.environ |= {"OPENAI_API_KEY": "unused", "OPENAI_BASE_URL": "http://127.0.0.1:9/v1"}
    call_command("migrate", verbosity=0)
    client = Client(SERVER_NAME="localhost")
    client.force_login(User.objects.create_superuser("root"))
    saved = client.post("/api/v1/agents/", {"name": "strict", "input_schema": SCHEMA}, "application/json")
    assert saved.status_code == 201, saved.text
    for name, route, body in requests():
        text, started = json.dumps(body), time.perf_counter()
        response = client.post(f"/api/v1/{route}/", text, "application/json")
        seconds = round(time.perf_counter() - started, 3)
        print(json.dumps({"name": name, "seconds": seconds, "status": response.status_code, **response.json()}))


if __name__ == "__main__":
    main()
