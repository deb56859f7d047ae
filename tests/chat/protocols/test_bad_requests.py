import pytest

from agents_app.chat.protocols import incoming
from agents_app.models import Run

TEXT = {"type": "text", "text": "Hi"}
PROTOCOLS = {
    "/chat/helper/ai-sdk/": ("id", lambda url: {"type": "file", "url": url}),
    "/chat/helper/ag-ui/": ("threadId", lambda url: {"type": "image", "source": {"type": "url", "value": url}}),
    "/openai/v1/chat/completions": ("model", lambda url: {"type": "image_url", "image_url": {"url": url}}),
}
pytestmark = pytest.mark.parametrize("path", PROTOCOLS)


def body(content=(TEXT,), role="user", **changes):
    """Return a request that is good in all three protocols."""
    message = {"id": "m", "role": role, "parts": content, "content": content}
    return {
        "id": "c",
        "threadId": "c",
        "runId": "r",
        "model": "helper",
        "messages": [message],
        "stream": True,
    } | changes


@pytest.fixture
def post(shop, member, path):
    customer = member()
    customer.base = ""
    return lambda sent: customer.post(path, sent)


def test_a_malformed_request_is_refused_and_runs_nothing(post, path):
    name, file = PROTOCOLS[path]
    bad = [
        *("{", "[1]", b"\xff", "[" * 5000, '{"id": NaN}'),
        *(body(**{name: value}) for value in (None, 7, ["c"])),
        *(body(messages=value) for value in (None, "Hi", {}, [None], [[]], [{}])),
        *(body(role=role) for role in ("assistant", "system", "tool", None, ["user"])),
        *(body(content) for content in (None, 7, "", " ", "x" * 8001, [], ["Hi"], [{}], [{"type": ["text"]}], TEXT)),
        *(body([part]) for part in ({"type": "text"}, {"type": "text", "text": 7}, {"type": "audio"})),
        *(
            body([TEXT, file(url)])
            for url in (None, 7, "", "data:image/png;base64,é", "data:;base64,AAAA", "data:,%41")
        ),
    ]
    assert [each for each in bad if post(each).status_code != 400] == []
    assert not Run.objects.exists()
    assert post(body()).status_code == 200


def test_a_link_is_never_fetched(post, path, loopback):
    fetched = []
    refused = post(body([TEXT, PROTOCOLS[path][1](loopback(fetched.append).url + "/photo.png")]))
    assert (refused.status_code, fetched) == (400, [])
    assert "Links are not fetched" in refused.text


def test_too_many_bytes_values_or_files_are_refused(post, path, monkeypatch):
    assert post(body([PROTOCOLS[path][1]("data:;base64,SGk=")] * 6)).status_code == 413
    assert post(body(padding=[0] * 500_000)).status_code == 413
    monkeypatch.setattr(incoming, "MAX_UPLOAD_BYTES", 1000)
    assert post(body(padding="x" * 1000)).status_code == 413


def test_a_session_needs_its_csrf_token(shop, member, path):
    assert member().client.post(path, body(), content_type="application/json").status_code == 403
    assert not Run.objects.exists()
