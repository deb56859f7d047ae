import pytest

from agents_app import ConfigurationError, OutcomeUnknown, ToolError
from tests.support.loopback import Raw

ANSWERS = {"/missing": Raw("No such thing", 404), "/broken": Raw(status=503), "/silent": Raw(hang_up=True)}


@pytest.fixture(params=["python", "script"])
def script(request, declare, loopback):
    """Declares a script from its Python and its JavaScript form, in one language and then the other."""
    server = loopback(lambda seen: ANSWERS.get(seen.path, {"path": seen.path, "body": seen.body}))

    def make(python, javascript=None, **entry):
        code = {request.param: python if request.param == "python" else javascript or python}
        return declare(
            {"backend": {"base_url": server.url}}, parameters=[{"name": "id", "default": "a b"}], **code, **entry
        )

    make.seen = server.requests
    return make


def test_a_script_makes_several_calls_with_its_arguments(script):
    run = script(
        'first = api.get("/o/{id}", {"id": args["id"], "n": 1})\nprint(1)\n'
        'return [first, api.delete("/d", {"why": None})]',
        'const first = await api.get("/o/{id}", {id: args.id, n: 1}); console.log(1);'
        'return [first, await api.delete("/d", {why: null})];',
    )
    assert run() == [{"path": "/o/a%20b?n=1", "body": None}, {"path": "/d", "body": {"why": None}}]
    assert len({seen.headers["idempotency-key"] for seen in script.seen}) == 2
    assert not run.tool.is_repeatable


def test_an_argument_is_never_code(script):
    hostile = '"; throw 1; """ \n \0 😀 ${x}'
    assert script('return args["id"]')(id=hostile) == hostile


def test_a_failed_call_can_be_caught_and_is_not_retried(script):
    run = script(
        'try:\n    api.get("/broken")\nexcept Exception as error:\n    return str(error)',
        'try { await api.get("/broken") } catch (error) { return error.message }',
    )
    assert (run(), len(script.seen)) == ("The service failed with HTTP 503.", 1)


def test_a_failure_says_what_had_already_been_sent(script):
    with pytest.raises(ToolError, match=r"No such thing.*already sent: POST /pay"):
        script('api.post("/pay")\napi.get("/missing")', 'await api.post("/pay"); await api.get("/missing")')()


def test_a_write_without_an_answer_ends_the_script_whatever_it_catches(script):
    run = script(
        'for _ in range(3):\n    try:\n        api.post("/silent")\n    except BaseException:\n        pass',
        'for (let i = 0; i < 3; i++) { try { await api.post("/silent") } catch {} }',
    )
    with pytest.raises(OutcomeUnknown):
        run()
    assert len(script.seen) == 1


@pytest.mark.parametrize(
    "path", ["http://127.0.0.1:1/", "@127.0.0.1:1/", "//127.0.0.1:1/", "/a/../../b", "/a/%2e%2e/b", "/{nothing}"]
)
def test_a_script_cannot_leave_its_base_url(script, path):
    with pytest.raises(ToolError, match="The call cannot be made"):
        script('return api.get(args["id"])')(id=path)
    assert script.seen == []


@pytest.mark.parametrize(
    ("python", "javascript", "said"),
    [
        ("while True: pass", "while (true) {}", "stopped after 1 seconds"),
        (
            "import time\nwhile True: time.sleep(0.4)",
            "await new Promise(() => {})",
            "sleep|stopped after|never happens",
        ),
        ('"x" * 10**9', "return new Uint8Array(2 ** 30).length", "memory"),
        ("def f(): f()\nf()", "const f = () => 1 + f(); f()", "(?i)recursion|stack"),
        (
            'open("manage.py").read()',
            'return (await import("std")).loadFile("manage.py")',
            "Permission denied|could not load module",
        ),
        ("import os\nreturn os.environ", "return process.env", "not supported|not defined"),
        ("x = 1\n1 / 0", "null.x", "line 2: ZeroDivisionError|TypeError"),
    ],
)
def test_a_limit_or_a_mistake_is_an_error_for_the_model(script, python, javascript, said):
    with pytest.raises(ToolError, match=said):
        script(python, javascript, timeout=1)()


def test_calls_are_limited(script):
    run = script(
        'while True:\n    try:\n        api.get("/")\n    except Exception:\n        pass',
        'for (;;) { try { await api.get("/") } catch {} }',
    )
    with pytest.raises(ToolError, match="at most 50 calls"):
        run()
    assert len(script.seen) == 50


def test_a_script_that_does_not_compile_fails_the_load(script):
    with pytest.raises(ConfigurationError, match=r'tool "t": the \w+ does not compile'):
        script("return (")
