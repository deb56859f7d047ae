"""The manual's examples run."""

import re

import pytest

from agents_app.checks import check_settings
from tests.support.site import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(language):
    found = [(page, code) for page in PAGES for code in re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.S)]
    return pytest.mark.parametrize("code", [code for _, code in found], ids=[page.name for page, _ in found])


@examples("toml")
def test_a_definition_file_loads(load, code):
    assert any(line.startswith("created") for line in load(code).lines())


@examples("python")
def test_python_runs(db, llm, settings, rf, admin_user, code):
    names = {"__name__": "example"}
    exec(code, names)
    for name, test in names.items():
        if name.startswith("test_"):
            test(db)
    if "AGENTS" in names:
        settings.AGENTS = names["AGENTS"]
        assert check_settings() == []
    if "on_ticket" in names:
        (request := rf.get("/")).user = admin_user
        assert names["on_ticket"](request).status == "queued"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.M) if anchor else []
        assert not anchor or anchor in [heading.lower().replace(" ", "-") for heading in headings]
