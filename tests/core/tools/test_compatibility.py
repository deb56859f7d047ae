import dataclasses

import pytest

from agents_app import Compatibility, ConfigurationError, Profile, Tool

CHAT, RESPONSES = "chat_completions", "responses"
MIXED = Compatibility.parse("anthropic", "gemini", openai="responses")
NOT_CHAT = Compatibility.parse(exclude={"openai": CHAT})


@pytest.mark.parametrize(
    ("rule", "provider", "endpoint", "allowed"),
    [
        (Compatibility(), "groq", None, True),
        (MIXED, "anthropic", "messages", True),
        (MIXED, "groq", RESPONSES, False),
        (MIXED, "openai", RESPONSES, True),
        (MIXED, "openai", CHAT, False),
        (MIXED, "openai", None, False),
        (NOT_CHAT, "openai", None, False),
        (NOT_CHAT, "openai", RESPONSES, True),
        (NOT_CHAT, "groq", CHAT, True),
        (Compatibility.parse("openai", exclude="openai"), "openai", CHAT, False),
        (Compatibility.parse("openai", openai=RESPONSES), "openai", CHAT, False),
        (Compatibility.parse(openai=[CHAT, RESPONSES]), "anthropic", "messages", False),
    ],
)
def test_exceptions_come_before_the_allowlist_and_then_endpoints(rule, provider, endpoint, allowed):
    assert rule.allows(Profile(provider=provider, vendor=provider), endpoint) is allowed


def test_the_endpoint_defaults_to_the_profiles_own():
    assert MIXED.allows(Profile(provider="openai", endpoint=RESPONSES))


def test_a_name_matches_the_alias_or_the_vendor_behind_it():
    europe = Profile(provider="europe", vendor="anthropic")
    assert [Compatibility.parse(name).allows(europe) for name in ("europe", "anthropic", "openai")] == [
        True,
        True,
        False,
    ]


def test_the_value_is_immutable_inherited_and_empty_by_default():
    class Picky(Tool):
        compatible_with = MIXED

    assert type("Child", (Picky,), {})().compatible_with is MIXED
    assert Tool().compatible_with == Compatibility()
    with pytest.raises(dataclasses.FrozenInstanceError):
        MIXED.allowed = frozenset()


def test_the_form_in_files_says_the_same():
    written = {"providers": ["anthropic", "gemini"], "endpoints": {"openai": [RESPONSES]}}
    assert (Compatibility.from_dict(written), MIXED.to_dict()) == (MIXED, written)
    assert Compatibility.from_dict({"except": {"openai": CHAT}}) == NOT_CHAT
    assert Compatibility.from_dict(Compatibility.parse(exclude="groq").to_dict()) == Compatibility.parse(exclude="groq")


def test_a_misspelt_endpoint_is_refused():
    with pytest.raises(ConfigurationError, match='Did you mean "responses"'):
        Compatibility.parse(openai="response")
