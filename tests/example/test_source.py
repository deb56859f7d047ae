"""The help desk uses only what is public, and its page shows its real code."""

import ast
import re
import textwrap
from importlib import import_module

import pytest

import agents_app
from tests.support.site import ROOT

EXAMPLE = ROOT / "examples" / "helpdesk"
PAGE = (ROOT / "docs" / "helpdesk.md").read_text()
EXCERPTS = re.findall(r"^```(?:python|toml) ?(\S*)\n(.*?)^```", PAGE, re.S | re.M)


def public_names():
    """Every dotted name that the reference calls public."""
    section = (ROOT / "docs" / "reference.md").read_text().partition("## What is public")[2]
    names = {f"agents_app.{name}" for name in agents_app.__all__}
    names |= set(re.findall(r"`(agents_app\.[\w.]+)`", section))
    for name in re.findall(r"`(\w+)`", re.search(r"the\smodules\s(.*?)\.\s", section, re.S)[1]):
        module = import_module(f"agents_app.{name}")
        names |= {module.__name__, *(f"{module.__name__}.{each}" for each in getattr(module, "__all__", vars(module)))}
    return names


def names_used(source):
    """What the source imports, and the attributes that it reads of the app's modules."""
    nodes, modules = list(ast.walk(ast.parse(source))), set()
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
            if node.module == "agents_app":
                modules |= {alias.name for alias in node.names} - {"Run", *agents_app.__all__}
    for node in nodes:
        if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name) and node.value.id in modules:
            yield f"agents_app.{node.value.id}.{node.attr}"


def test_it_uses_only_public_names():
    used = {name for path in EXAMPLE.rglob("*.py") for name in names_used(path.read_text())}
    ours = {name for name in used if name.startswith(("agents_app", "agentsite"))}

    assert {"agents_app.runs.erase", "agents_app.admin.RunsInline", "agents_app.Source"} <= ours
    assert ours - public_names() == set()


@pytest.mark.parametrize(("path", "code"), EXCERPTS, ids=[path for path, _ in EXCERPTS])
def test_code_on_its_page_is_in_the_file_that_it_names(path, code):
    source = (EXAMPLE / path).read_text()
    assert any(f"\n{textwrap.indent(code, indent)}" in f"\n{source}" for indent in ("", " " * 4, " " * 8))
