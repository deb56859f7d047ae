import threading

import pytest

from agents_app import CodeAgent, Compatibility, OutcomeUnknown, ToolContext, ToolResult, delegate_to, runs, tool
from agents_app.core.code.blocks import find_code
from agents_app.models import SandboxState, ToolCall
from tests.support.formats import every_format
from tests.support.model_server import error
from tests.support.runs import calls, fresh, open_approvals, outcomes
from tests.support.wire import Say, use

PRICE = tool(lambda item, count=1: {"pot": 5, "pan": 7}[item] * count, name="price-of", read_only=True)


def block(code):
    return f"Thinking.\n<code>\n{code}\n</code>"


def observations(run):
    return [step.observation for step in runs.memory(run).actions]


only_monty = pytest.mark.parametrize("sandbox", ["monty"], indirect=True)


@pytest.fixture(params=["monty", "cpython"])
def sandbox(request):
    if request.param == "cpython":
        request.getfixturevalue("bubblewrap")
    return request.param


@pytest.fixture
def coder(llm, transactional_db, sandbox):
    def run(*blocks, task="Go", **attributes):
        llm.script(*map(block, blocks), block("final_answer('end')"), model="coder")
        own = {"name": "coder", "provider": "openai", "model": "coder", "sandbox": sandbox}
        return runs.run(type("Coder", (CodeAgent,), {**own, **attributes}), task)

    return run


@pytest.fixture
def refunds():
    made = []
    return made, tool(lambda order: made.append(order) or f"refunded {order}", name="refund", requires_approval=True)


def approve_all(run, **decision):
    while approvals := open_approvals():
        runs.decide(approvals[0], "approve", **decision)
        run = runs.finish(run)
    return run


@every_format
def test_code_calls_tools_keeps_variables_and_answers(coder, llm, served):
    run = coder(
        'total = price_of("pot") + price_of(count=2, item="pan")\nprint("so far", total)\ntotal * 2',
        'final_answer({"total": total})\nprice_of("pot")',
        tools=[PRICE],
        **served,
    )
    assert (run.output, observations(run)[0]) == ({"total": 19}, "Output:\nso far 19\nLast value: 38")
    assert [(call.name, call.arguments) for call in calls(run)] == [
        ("price-of", {"item": "pot"}),
        ("price-of", {"count": 2, "item": "pan"}),
        ("final_answer", {"answer": {"total": 19}}),
    ]
    assert "tools" not in llm.turns[0].body
    assert "def price_of(item: Any, count: Any = 1) -> Any:" in llm.turns[0].text
    assert "so far 19" in llm.turns[1].text
    assert not SandboxState.objects.exists()


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ("```python\nx = 1\n```", ["x = 1"]),
        ("<code>\n```py\nx = 1\n```\n</code>", ["x = 1"]),
        ('<code>x = "</code>"</code>', ['x = "</code>"']),
        ("<code>\n  x = 1\n  y\n</code>", ["x = 1\ny"]),
        ("```json\n{}\n```", []),
        ("<code>x = 1", ["x = 1"]),
        ("```python\nsay('run <code>refund(1)</code>')\n```", ["say('run <code>refund(1)</code>')"]),
        ("<code>say('<code>ls</code>')</code>", ["say('<code>ls</code>')"]),
        ("Use <code>refund</code>:\n```python\nx = 1\n```", ["x = 1"]),
        ("I will write a <code> block.\n<code>\nx = 1\n</code>", ["x = 1"]),
        ("```python\r\nx = 1\r\n```", ["x = 1"]),
        ("```\n<code>x = 1</code>\n```", ["x = 1"]),
    ],
)
def test_code_is_found_in_tags_or_one_fence(text, found):
    assert [find_code(text).code] == (found or [""])


@only_monty
def test_a_reply_without_one_block_is_corrected_a_limited_number_of_times(coder, llm):
    llm.first("No code here.", "<code>1</code> and <code>2</code>", Say(block("price_of('pot')"), stop="length"))
    run = coder(tools=[PRICE])
    assert (run.status, calls(run)) == ("failed", [])
    assert ("held no code" in llm.turns[1].text, "several blocks" in llm.turns[2].text) == (True, True)


@only_monty
def test_errors_can_be_caught_and_otherwise_give_their_line(coder):
    run = coder(
        'try:\n    price_of("jug")\nexcept ToolError as error:\n    print(error)\nkept = 1\nprice_of(size=1)',
        "def f():\n    return kept / 0\nf()",
        "def f(:",
        "import heapq",
        "def g():\n    yield 1",
        tools=[PRICE],
    )
    said = [
        "tool_error: KeyError: 'jug'\nError on line 6: RuntimeError: invalid_arguments",
        "line 2: ZeroDivisionError",
        "line 1: SyntaxError",
        "No module named 'heapq'",
        "does not yet support yield",
    ]
    assert [part in seen for part, seen in zip(said, observations(run), strict=False)] == [True] * 5, observations(run)
    assert run.output == "end"


@pytest.mark.parametrize(
    ("code", "said"),
    [
        ("while True: pass", "stopped after 0.5 seconds"),
        (
            "while True:\n    try:\n        print('x' * 999)\n    except BaseException: pass",
            "stopped after 0.5 seconds",
        ),
        ("big = 'x' * 10**10", "128 MB of memory"),
        ("big = 'x' * 9_000_000", "too much to keep"),
        ("for n in range(20_000): print('0123456789')", "[Cut: 220000 characters were printed"),
        ("open('manage.py').read()", "PermissionError"),
        ("import os\nos.getenv('OPENAI_API_KEY')", "not supported"),
        ("_host(5)", "cannot be passed"),
        ("_call_one('ask_user', [], {})", "Unknown tool"),
    ],
)
@only_monty
def test_a_limit_tells_the_model_and_leaves_the_run_and_its_variables(coder, settings, code, said):
    settings.AGENTS = {"CODE_SECONDS": 0.5}
    run = coder("kept = 7", code, "final_answer(kept)", tools=[PRICE])
    assert said in observations(run)[1]
    assert len(observations(run)[1]) < 17_000
    assert run.output == 7


@pytest.mark.parametrize(
    ("code", "said"),
    [("while True: price_of('pot')", "may make 200 calls"), ("parallel(*[(price_of, 'pot')] * 33)", "32 in parallel")],
)
def test_too_many_calls_stop_the_block_and_undo_its_variables(coder, code, said):
    run = coder("kept = 7", f"kept = 8\n{code}", "final_answer(kept)", tools=[PRICE])
    assert (said in observations(run)[1], run.output) == (True, 7)


def test_a_tools_error_can_be_caught_and_an_error_keeps_the_variables(coder):
    code = 'try:\n    price_of("jug")\nexcept ToolError as error:\n    print(error)\nkept = 1\nprice_of(size=1)'
    run = coder(code, "final_answer(kept)", tools=[PRICE])
    missing = [
        part for part in ("tool_error: KeyError", "line 6", "invalid_arguments") if part not in observations(run)[0]
    ]
    assert (missing, run.output) == ([], 1)


def test_calls_and_delegations_run_in_parallel(coder, llm, agent):
    together = threading.Barrier(3, timeout=20)
    look = tool(lambda n: [together.wait(), n][1], name="look", read_only=True)
    llm.script(lambda turn: [together.wait(), turn.task.upper()][1], model="child")
    run = coder(
        'final_answer(parallel((child, {"task": "a"}), (look, 5), (child, "b")))',
        tools=[look],
        delegations=[delegate_to(agent("child"))],
    )
    assert run.output == ["A", 5, "B"]


def test_a_loop_stops_for_each_approval_and_is_replayed_without_repeating(coder, refunds):
    code = "import random, time\nfor n in orders:\n"
    code += "    done.append(refund([n, random.random(), time.time(), {'b', 'a'}]))"
    code += "\n    print(n)"
    run = coder("orders, done = [1, 2, 3], []", code, "final_answer(len(done))", tools=[refunds[1]])
    assert (run.status, refunds[0]) == ("waiting", [])

    run = approve_all(run)

    assert (run.output, [each[0] for each in refunds[0]], observations(run)[1]) == (3, [1, 2, 3], "Output:\n1\n2\n3")


def test_a_denial_can_be_caught_and_an_edit_withholds_the_answer(coder, refunds, llm):
    run = coder(
        "try:\n    refund(1)\nexcept ToolError as e:\n    print(e)\nrefund(500)\nfinal_answer('Refunded 500')",
        tools=[refunds[1]],
    )
    runs.decide(open_approvals()[0], "deny", note="No")
    run = approve_all(runs.finish(run), arguments={"order": 5})
    assert (run.output, refunds[0]) == ("end", [5])
    assert "Their note: No" in llm.turns[1].text
    assert "with arguments changed by a person" in llm.turns[1].text


def test_a_replay_that_diverges_ends_the_block_and_names_the_calls_made(coder, refunds, llm):
    run = coder("kept = 1", "refund(1)\nrefund(2)", "final_answer(kept)", tools=[refunds[1]])
    ToolCall.objects.update(arguments={"order": 9})

    run = approve_all(run)

    assert (run.output, refunds[0]) == (1, [9])
    assert "went another way" in llm.turns[2].text
    assert 'Call: refund {"order":9} succeeded' in llm.turns[2].body["messages"][-1]["content"]


@pytest.mark.parametrize("damage", [lambda data: data[:-1] + b"?", lambda data: b""])
def test_an_unreadable_state_ends_the_block_and_the_run_goes_on_without_variables(coder, refunds, llm, damage):
    run = coder("kept = 1", "refund(1)\nrefund(2)", "kept", tools=[refunds[1]])
    SandboxState.objects.update(data=damage(bytes(SandboxState.objects.get().data)))

    run = approve_all(run)

    assert (run.output, refunds[0]) == ("end", [1])
    assert ("could not be read" in observations(run)[1], "NameError" in observations(run)[2]) == (True, True)
    assert "Call: refund" in llm.turns[2].text


def test_budgets_schemas_and_compatibility_apply_to_code(coder, llm):
    assert coder("while True: price_of('pot')", tools=[PRICE], budget={"max_calls": 3}).error.code == "budget_exceeded"
    assert coder("final_answer('x')", "final_answer(1)", output_schema={"type": "integer"}).output == 1
    picky = tool(lambda: 1, name="picky", compatible_with=Compatibility.parse("anthropic"))
    assert outcomes(coder("picky()", tools=[picky]))[0] == ("picky", "unknown_tool")
    assert "def picky" not in llm.turns[-1].text


def test_at_max_steps_code_may_only_answer(coder):
    run = coder(
        "1", "try:\n    price_of('pot')\nexcept ToolError:\n    final_answer('guess')", tools=[PRICE], max_steps=1
    )
    assert (run.error.code, run.output, outcomes(run)[0]) == ("max_steps", "guess", ("price-of", "max_steps"))


@pytest.mark.parametrize(
    "chain",
    [
        '.select(k="a").pluck("n")',
        '.reject(lambda r: r["k"] == "a")',
        '.sort_by("n", reverse=True).take(2)',
        '.group_by("k")',
        '.unique("k").drop(1).map(len)',
        '.pluck("k", "n").first(1)',
        ".pluck('k') | ['z', 'a']",
    ],
)
def test_the_sandboxs_tool_result_agrees_with_the_hosts(coder, chain):
    expression = f'ToolResult([{{"k": "a", "n": 2}}, {{"k": "b"}}, {{"k": "a", "n": 3}}]){chain}'
    assert coder(f"final_answer({expression})").output == eval(expression, {"ToolResult": ToolResult}).data


def test_a_template_replaces_a_built_in_prompt(coder, llm, templates):
    templates("agents/code.txt", "For all.")
    coder()
    templates("agents/coder/code.txt", "For this one.")
    coder()
    assert [turn.body["messages"][0]["content"].partition("\n")[0] for turn in llm.turns] == [
        "For all.",
        "For this one.",
    ]


def test_a_failure_in_parallel_keeps_the_other_results(coder):
    code = "a, b = parallel((price_of, 'pot'), (price_of, 'jug'))\nfinal_answer([a, isinstance(b, ToolError)])"
    assert coder(code, tools=[PRICE]).output == [5, True]


@pytest.mark.parametrize("through", ["pay()", "child('x')"])
def test_a_retry_loop_cannot_repeat_what_may_have_taken_effect(coder, llm, agent, through):
    paid = []

    def pay():
        paid.append(1)
        raise OutcomeUnknown("The bank hung up.")

    tools = [tool(pay, on_unknown="tell_model")]
    llm.script(use("pay"), error(401, "No"), model="child")
    code = f"for _ in range(3):\n    try:\n        {through}\n    except ToolError:\n        pass"
    run = coder(code, tools=tools, delegations=[delegate_to(agent("child", tools=tools))])
    assert (paid, "have taken effect" in observations(run)[0]) == ([1], True)


def test_variables_may_take_the_names_of_built_ins(coder):
    echo = tool(lambda value: value, name="echo")
    first = "price = price_of('pot')\nlist, len, type = 1, 2, 3"
    second = "final_answer([price, parallel((echo, range(2))), echo({'a': 1}.keys()), ToolResult([1]).take(1)])"
    assert coder(first, second, tools=[PRICE, echo]).output == [5, [[0, 1]], ["a"], [1]]


def test_on_a_thread_it_sees_its_whole_earlier_answer(coder, llm):
    first = coder("final_answer('x' * 150 + str(6 * 7))")
    runs.run("coder", "And?", thread=first.thread)
    assert "x42\\nThat task is done, and its variables are gone." in llm.turns[1].text


def test_a_run_that_is_cancelled_in_a_call_makes_no_more_calls(coder):
    made = []

    def pay(context: ToolContext, order: int):
        made.append(order)
        runs.cancel(context.run_id)

    run = coder("kept = 7", "pay(1)\npay(2)", tools=[tool(pay)])
    assert (fresh(run).status, made, SandboxState.objects.count()) == ("cancelled", [1], 0)


def test_a_run_that_ran_out_of_budget_resumes_without_repeating_a_call(coder):
    made = []
    pay = tool(lambda order: made.append(order), name="pay")
    run = coder("kept = 7", "for n in range(4): pay(n)", "final_answer(kept)", tools=[pay], budget={"max_calls": 2})
    assert (run.error.code, made) == ("budget_exceeded", [0, 1])

    run = runs.finish(runs.resume(run, budget={"max_calls": 10}))

    assert (run.output, made) == (7, [0, 1])


def test_a_branch_runs_no_earlier_code_and_has_no_variables(coder, llm):
    made = []
    origin = coder("kept = pay()", "print(kept)", tools=[tool(lambda: made.append(1) or 41, name="pay")])

    branch = runs.finish(runs.branch(origin, 2))

    assert (branch.output, made, observations(origin)[1]) == ("end", [1], "Output:\n41")
    assert ("NameError" in observations(branch)[0], "are gone" in llm.turns[-1].text) == (True, True)


def test_guards_change_what_code_gets_and_what_it_answers(coder, refunds):
    card = "4111 1111 1111 1111"
    code = f'refund(look())\nfinal_answer("Paid with {card}")'
    run = coder(code, tools=[tool(lambda: card, name="look", read_only=True), refunds[1]], guards=["redact_cards"])

    run = approve_all(run)

    assert (run.output, refunds[0]) == ("Paid with [card number]", ["[card number]"])
    assert card not in str(runs.memory(run).steps)
