import pytest

SERVED = {
    "chat": {"provider": "openai", "options": {"endpoint": "chat_completions"}},
    "responses": {"provider": "openai", "options": {"endpoint": "responses"}},
    "messages": {"provider": "anthropic", "options": {}},
}

every_format = pytest.mark.parametrize("served", SERVED.values(), ids=SERVED)
every_format_streamed_or_not = pytest.mark.parametrize(
    "served",
    [
        pytest.param({**served, "options": {**served["options"], "stream": stream}}, id=f"{name}-{stream}")
        for name, served in SERVED.items()
        for stream in (True, False)
    ],
)
