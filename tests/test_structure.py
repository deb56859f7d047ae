"""Rules for the source that import-linter cannot check."""

import ast
import re
from collections import Counter

from tests.support.site import ROOT

APP = ROOT / "agents_app"
SOURCES = {str(path.relative_to(APP)): path.read_text(encoding="utf-8") for path in APP.rglob("*.py")}


def test_no_folder_holds_more_than_twenty_modules():
    sizes = Counter(name.rpartition("/")[0] for name in SOURCES if not name.endswith("__init__.py"))
    assert {folder: size for folder, size in sizes.items() if size > 20} == {}


def test_no_module_of_the_app_is_imported_by_a_string():
    hidden = re.compile(r"""(import_module|import_string|__import__)\(\s*f?["'](agents_app|\.)""")
    assert [name for name, source in SOURCES.items() if hidden.search(source)] == []


def test_in_the_runtime_only_the_policy_asks_whether_a_run_is_a_trial():
    asking = {
        name
        for name, source in SOURCES.items()
        if name.startswith("runtime/")
        for node in ast.walk(ast.parse(source))
        if isinstance(node, ast.Attribute) and node.attr in ("trial", "trial_id")
    }
    assert asking == {"runtime/state/policy.py"}
