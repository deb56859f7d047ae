from agents_app.models import AgentDefinition, DelegationBackend

SHOP = """
delegation_backends = [{ name = "cheap", model = "gpt-4o-mini" }]
agents = [{ name = "clerk" }, { name = "boss", delegations = [{ agent = "clerk", backend = "cheap" }] }]
"""


def test_a_change_that_would_stop_a_user_is_a_conflict_that_names_it(api, person, load, llm, monkeypatch):
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    load(SHOP)

    refused = api(person(is_superuser=True)).patch("/api/v1/backends/cheap/", {"provider": "anthropic"})

    error = refused.json()["error"]
    assert (refused.status_code, error["code"], '"boss"' in error["message"]) == (409, "breaks_users", True)
    assert DelegationBackend.objects.get().provider == ""


def test_a_patch_is_not_warned_of_the_keys_that_it_leaves_out(api, person, load, llm):
    load('agents = [{ name = "clerk", is_active = false }]')
    saved = api(person(is_superuser=True)).patch("/api/v1/agents/clerk/", {"description": "Files things."}).json()
    assert (saved["is_active"], saved["warnings"]) == (False, [])


def test_a_put_keeps_the_switch_and_groups_that_it_leaves_out(api, person, load, llm):
    load("""
groups = [{ name = "desk" }]
agents = [{ name = "clerk", description = "Files things.", is_active = false, serve_mcp = true, groups = ["desk"] }]
""")
    assert api(person(is_superuser=True)).put("/api/v1/agents/clerk/", {"instructions": "File."}).status_code == 200
    clerk = AgentDefinition.objects.get()
    assert (clerk.description, clerk.is_active, clerk.serve_mcp, clerk.groups.get().name) == ("", False, False, "desk")
