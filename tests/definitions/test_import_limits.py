"""An import gives nobody more than its user has, and leaves alone what the rest of the site relies on."""

import pytest
from django.contrib.auth.models import Group

from agents_app import access
from agents_app.core.errors import Forbidden
from agents_app.definitions import importing, lookup
from agents_app.models import AgentDefinition, ModelProfile

AUTHOR = ("add_agentdefinition", "change_agentdefinition")
FREE = {"pattern": "own*", "provider": "openai", "input_price": 0, "output_price": 0}


@pytest.fixture(params=["agents", "python_agents"])
def grant(request, llm, load, agent):
    """Makes the agent "clerk", and returns a function that imports its grants."""
    Group.objects.bulk_create(Group(name=name) for name in ("support", "finance"))
    if request.param == "agents":
        load('agents = [{ name = "clerk" }]')
    else:
        agent("clerk")
        lookup.mirror_python()

    def send(user, names, check=False, **keys):
        entry = {"name": "clerk", "granted_groups": names, **keys}
        return importing.load_for(user, {request.param: [entry]}, check=check)

    return send


def granted():
    return [group.name for group in AgentDefinition.objects.get(name="clerk").granted_groups.all()]


def joining(user, name):
    user.groups.add(Group.objects.get(name=name))
    return user


def test_adding_a_grant_needs_add_run_and_keeping_or_removing_one_does_not(grant, person):
    with pytest.raises(Forbidden, match=r'"support" needs the permission agents_app\.add_run'):
        grant(person(*AUTHOR), ["support"])
    assert granted() == []
    grant(person(*AUTHOR, "add_run"), ["support", "finance"])
    grant(person(*AUTHOR), ["support"])
    assert granted() == ["support"]


def test_an_author_cannot_grant_themselves_a_new_agent(grant, person):
    with pytest.raises(Forbidden, match="add_run"):
        importing.load_for(person(*AUTHOR), {"agents": [{"name": "mine", "granted_groups": ["support"]}]})
    assert not AgentDefinition.objects.filter(name="mine").exists()


def test_only_those_who_may_run_a_restricted_agent_grant_it(grant, person):
    grant(None, [], groups=["finance"])
    outsider = joining(person(*AUTHOR, "add_run"), "support")
    for keys in ({}, {"groups": ["support"]}):
        with pytest.raises(Forbidden, match="limited to groups that you are not in"):
            grant(outsider, ["support"], **keys)
    assert not access.can_run(outsider, "clerk")
    for insider in (joining(person(*AUTHOR, "add_run"), "finance"), person(is_superuser=True)):
        grant(None, [])
        grant(insider, ["support"])
        assert granted() == ["support"]
    grant(outsider, ["support", "finance"])
    assert sorted(granted()) == ["finance", "support"]


@pytest.mark.parametrize("check", [True, False])
def test_a_new_grant_to_a_group_with_members_is_reported(grant, person, check):
    joining(person(), "support")
    [warning] = [each for each in grant(None, ["support", "finance"], check).warnings if "is granted" in each]
    assert '"clerk" is granted to the group "support", which has 1 member here' in warning


@pytest.fixture
def profile(llm, transactional_db):
    return ModelProfile.objects.create(pattern="own*", provider="openai", input_price=5, output_price=15)


def test_a_new_profile_that_reads_like_a_stored_one_does_not_unlock_it(profile, person):
    report = importing.load_for(person("add_modelprofile"), {"model_profiles": [{"pattern": "openai:own*"}, FREE]})
    profile.refresh_from_db()
    assert (profile.input_price, report.lines()) == (5, ['created model profile "openai:own*" for any provider'])
    assert "change_modelprofile" in report.warnings[0]


def test_profiles_that_the_user_may_not_save_do_not_block_the_agents(profile, person):
    data = {"model_profiles": [FREE, {"pattern": "*", "pdf": True}], "agents": [{"name": "a", "provider": "openai"}]}
    report = importing.load_for(person(*AUTHOR), data)
    assert (report.lines(), ModelProfile.objects.get().input_price) == (['created agent "a"'], 5)
    assert ["was left out" in each for each in report.warnings] == [True, True]


def test_a_stored_profile_changes_only_where_the_file_says_and_with_a_warning(profile, load):
    text = 'model_profiles = [{ pattern = "own*", provider = "openai", context_size = 9000, output_price = 20 }]'
    [warning] = load(text).warnings
    profile.refresh_from_db()
    assert (profile.input_price, profile.output_price, profile.context_size) == (5, 20, 9000)
    assert warning.endswith("context_size from empty to 9000, output_price from 15 to 20.")
    assert load(text).warnings == []
