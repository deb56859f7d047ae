import json
import re
from io import StringIO
from types import SimpleNamespace

import pytest
from django.core.management import call_command

from agents_app.connectors.tools import build_tool
from agents_app.definitions.lookup import find_tool
from agents_app.models import ToolDefinition


def api(paths, **rest):
    head = {"openapi": "3.0.3", "info": {"title": "Shop", "version": "1"}, "servers": [{"url": "http://127.0.0.1:1"}]}
    for item in paths.values():
        for operation in item.values():
            if isinstance(operation, dict):
                operation.setdefault("responses", {"200": {"description": "Done."}})
    return {**head, "paths": paths, **rest}


def body(schema, media_type="application/json", **more):
    return {"required": True, "content": {media_type: {"schema": schema, **more}}}


@pytest.fixture
def imported(load, tmp_path, monkeypatch):
    """Runs the command on a document, a file's bytes or a source, loads what it prints, and sets its secrets."""

    def imported(source, *options):
        if isinstance(source, dict | bytes):
            content = source if isinstance(source, bytes) else json.dumps(source).encode()
            (source := tmp_path / "api.yaml").write_bytes(content)
        out, err = StringIO(), StringIO()
        call_command("agents_import_openapi", str(source), *options, stdout=out, stderr=err)
        for variable in re.findall(r"Set (AGENTS_SECRET_\w+)", err.getvalue()):
            monkeypatch.setenv(variable, variable.removeprefix("AGENTS_SECRET_").lower())
        report = load(out.getvalue())
        rows = ToolDefinition.objects.filter(kind="http")
        tools = {row.name: build_tool(find_tool(row)) for row in rows}
        return SimpleNamespace(tools=tools, text=out.getvalue(), said=err.getvalue(), warnings=report.warnings)

    return imported
