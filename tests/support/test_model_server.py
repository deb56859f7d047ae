"""Other tests lean on the server's strictness, so that is tested too."""

import httpx2
import pytest

CALL = {"id": "a", "type": "function", "function": {"name": "f", "arguments": "{}"}}
THOUGHT = {"type": "thinking", "thinking": "changed", "signature": "old"}


@pytest.mark.parametrize(
    ("path", "body", "said"),
    [
        ("chat/completions", {"messages": [{"role": "assistant", "tool_calls": [CALL]}]}, "No tool output"),
        ("chat/completions", {"messages": [], "tools": [{"function": {"name": "a.b"}}]}, "Invalid tool name"),
        ("messages", {"messages": [{"role": "assistant", "content": [THOUGHT]}]}, "cannot be modified"),
        (
            "messages",
            {
                "messages": [
                    {"role": "assistant", "content": [{"type": "tool_use", "id": "a", "name": "f", "input": {}}]}
                ]
            },
            "No tool output",
        ),
        ("responses", {"input": [{"type": "function_call", "call_id": "a", **CALL["function"]}]}, "No tool output"),
    ],
)
def test_the_server_rejects_what_the_real_apis_do(llm, path, body, said):
    response = httpx2.post(f"{llm.url}/v1/{path}", json={"model": "m", "max_tokens": 9, "store": False, **body})
    assert response.status_code == 400
    assert said in llm.rejections.pop()
