"""Lists the public interface as one fact a line, such as "agents_app.runs.start: takes thread by name".

It runs as a script against a released checkout too, so it imports nothing from the tests.
"""

import builtins
import inspect
import re
import sys
from pathlib import Path
from typing import Literal, get_args, get_origin, is_typeddict

import django

REQUIRES = ": requires "
"""Marks the facts that break a caller when they are added. All others break one when they are removed."""


def collect():
    return {fact for source in (_python, _commands, _settings, _files, _pages, _api, _rows) for fact in source()}


def _python():
    from celery import current_app

    import agents_app
    from agents_app import asgi, runs, signals, testing

    modules = {module: module.__all__ for module in (agents_app, runs, testing)}
    modules |= {asgi: ["limit_bodies"], signals: [name for name in vars(signals) if re.fullmatch("[a-z]\\w+", name)]}
    for module, names in modules.items():
        for name in names:
            yield from _object(f"{module.__name__}.{name}", getattr(module, name))
    for name, task in current_app.tasks.items():
        if name.startswith("agents_app."):
            yield from _signature(f"task {name}", task.run)


def _object(owner, value):
    from agents_app import Tool
    from agents_app import __all__ as exported

    yield f"{owner}: exists"
    if isinstance(value, Tool):
        yield from (f"{owner}: takes {name} by name" for name in value.input_schema["properties"])
        yield from (f"{owner}{REQUIRES}{name}" for name in value.input_schema["required"])
        return
    if inspect.isfunction(value):
        yield from _signature(owner, value)
        return
    cls = value if inspect.isclass(value) else type(value)
    ours = [each for each in cls.__mro__ if each.__module__.startswith("agents_app")]
    if cls is value:
        bases = (each.__name__ for each in cls.__mro__[1:-1])
        yield from (f"{owner}: is a {name}" for name in bases if name in exported or hasattr(builtins, name))
    for name in {name for each in ours for name in (*vars(each), *inspect.get_annotations(each))}:
        member = getattr(cls, name, None)
        if name in ("__init__", "__call__") or not name.startswith(("_", "model_c")):
            yield f"{owner}.{name}: exists"
            if inspect.isfunction(member) or inspect.ismethod(member):
                yield from _signature(f"{owner}.{name}", member)


def _signature(owner, function):
    yield f"{owner}: exists"
    parameters = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    for position, each in enumerate(parameters):
        if each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            yield f"{owner}: takes any further {each.kind.description} arguments"
            for options in filter(is_typeddict, get_args(each.annotation)):
                yield from (f"{owner}: takes {name} by name" for name in options.__annotations__)
            continue
        if each.kind != each.KEYWORD_ONLY:
            yield f"{owner}: takes {each.name} at position {position}"
        if each.kind != each.POSITIONAL_ONLY:
            yield f"{owner}: takes {each.name} by name"
        if each.default is each.empty:
            yield f"{owner}{REQUIRES}{each.name}"


def _commands():
    from django.core.management import BaseCommand, get_commands, load_command_class

    djangos = {action.dest for action in BaseCommand().create_parser("", "")._actions}
    for name, app in get_commands().items():
        if app.startswith(("agents_app", "agentsite")):
            yield f"command {name}: exists"
            actions = load_command_class(app, name).create_parser("", name)._actions
            for position, action in enumerate(action for action in actions if not action.option_strings):
                yield f"command {name}: takes {action.dest} at position {position}"
            for action in actions:
                if action.dest not in djangos:
                    yield from (f"command {name}: takes {flag}" for flag in action.option_strings)
                if action.required and action.nargs != "*":
                    yield f"command {name}{REQUIRES}{action.dest}"


def _settings():
    from agents_app import conf
    from agents_app.core.llm import options, providers
    from agentsite import settings

    keys = {
        "AGENTS": conf.Config,
        "AGENTS PROVIDERS": providers._Settings,
        "AGENTS MCP_SERVERS": conf.Program,
        "options": options._Options,
    }
    for owner, model in keys.items():
        yield from (f"setting {owner}: takes {field.alias or name}" for name, field in model.model_fields.items())
    yield from (f"provider {name}: exists" for name in providers.VENDORS)
    read = re.findall(r'\benv\.[\w.]+\("([A-Z_]+)"', Path(settings.__file__).read_text(encoding="utf-8"))
    yield from (f"variable {name}: exists" for name in (*read, *(f"AGENTS_{key}" for key in conf._FROM_ENVIRONMENT)))


def _files():
    from agents_app.connectors import collection

    files = sys.modules[collection.read_definitions.__module__]  # Its name differs between releases.
    yield from (f"file: takes {name}" for name in (*files._SECTIONS, *files._IGNORED))
    sections = {
        "server": files._Server,
        "database": files.Database,
        "backend": files.Service,
        "connections": files._ConnectionEntry,
        "connections.settings (mcp)": collection.MCPServer,
        "tools": files.FileTool,
        "delegation_backends": files.BackendEntry,
        "agents": files.AgentEntry,
    }
    for name, model in sections.items():
        yield from _keys(f"file {name}", model)


def _keys(owner, annotation):
    if get_origin(annotation) is Literal:
        yield from (f"{owner}: may be {value}" for value in get_args(annotation))
    elif hasattr(annotation, "model_fields"):
        yield f"{owner}: exists"
        for name, field in annotation.model_fields.items():
            yield f"{owner}: takes {field.alias or name}"
            if field.is_required():
                yield f"{owner}{REQUIRES}{field.alias or name}"
            yield from _keys(f"{owner}.{field.alias or name}", field.annotation)
    else:
        for each in get_args(annotation):
            yield from _keys(owner, each)


def _pages():
    from django.urls import get_resolver

    def walk(resolver, prefix):
        for each in resolver.url_patterns:
            if hasattr(each, "url_patterns"):
                yield from walk(each, f"{prefix}{each.pattern}")
            else:
                yield f"{prefix}{each.pattern}", each.name

    for route, name in walk(get_resolver(), "/"):
        if not route.startswith("/admin/") or route.startswith("/admin/agents_app/"):
            yield f"route {route}: exists"
            if name:
                yield f"route name {name}: exists"


def _api():
    from agents_app.api.openapi import _document

    document = _document()
    schemas, sent = document["components"]["schemas"], set()
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            owner = f"{method.upper()} {path}"
            yield f"{owner}: exists"
            for each in operation.get("parameters", ()):
                yield f"{owner}: takes {each['name']} in {each['in']}"
                if each.get("required"):
                    yield f"{owner}{REQUIRES}{each['name']}"
            for media_type, body in operation.get("requestBody", {}).get("content", {}).items():
                yield f"{owner}: takes {media_type} {' '.join(_references(body))}".strip()
                sent |= set(_references(body))
            for status, response in operation["responses"].items():
                if status.startswith("2"):
                    yield f"{owner}: answers {status} {' '.join(_references(response))}".strip()
    for name, schema in schemas.items():
        yield f"object {name}: exists"
        yield from (f"object {name}: has {field}" for field in schema.get("properties", ()))
        yield from (f"object {name}: may be {value}" for value in schema.get("enum", ()))
        if name in sent:
            yield from (f"object {name}{REQUIRES}{field}" for field in schema.get("required", ()))


def _references(part):
    return sorted(set(re.findall(r"#/components/schemas/(\w+)", str(part))))


def _rows():
    from django.apps import apps
    from django.contrib.auth import get_permission_codename

    from agents_app.api.openapi import _document
    from agents_app.models import Run

    shown = _document()["components"]["schemas"]["RunDetail"]["properties"]
    yield from (f"Run.{name}: exists" for name in shown if hasattr(Run, name))
    for model in apps.get_app_config("agents_app").get_models():
        names = [get_permission_codename(action, model._meta) for action in model._meta.default_permissions]
        yield from (f"permission {name}: exists" for name in (*names, *dict(model._meta.permissions)))


if __name__ == "__main__":
    django.setup()
    print(*sorted(collect()), sep="\n")
