import pytest

from agents_app import CodeAgent, runs, tool
from agents_app.core.code import names
from tests.support.runs import open_approvals

BINDINGS = [
    "@ = 1",
    "a, (b, *@) = c",
    "@ += 1",
    "@: int = 1",
    "del @",
    "for @ in c: pass",
    "with c as @: pass",
    "import @",
    "import @.inner",
    "import a as @",
    "from a import @",
    "def @(): pass",
    "async def @(): pass",
    "class @: pass",
    "if (@ := 1): pass",
    "[(@ := n) for n in c]",
    "def f(a=(@ := 1)): pass",
    "try: pass\nexcept E as @: pass",
    "match c:\n    case @: pass",
    "match c:\n    case [*@]: pass",
    "match c:\n    case {**@}: pass",
    "def f():\n    global @\n    @ = 1",
    "class A:\n    global @\n    del @",
    "pattern = '\\d'\n@ = 1",
]
HARMLESS = [
    "x = @()",
    "x.@ = f(@=1)",
    "x['@'] = 1",
    "@: int",
    "def f(@): @ = 1",
    "def f():\n    import @",
    "def f():\n    global @\n    return [@ for @ in @()]",
    "def f():\n    global @\n    def g(): @ = 1",
    "lambda @: (@ := 1)",
    "{@: 1 for @ in c}",
    "class A:\n    def @(self): pass",
    "import @ as other",
    "from @ import other",
    "@ = = 1",
]


@pytest.mark.parametrize("name", ["orders", "json", "final_answer", "parallel", "ToolResult", "ToolError", "_host"])
def test_only_a_binding_at_module_scope_is_refused(name):
    for form in BINDINGS:
        assert f"`{name}`" in names.refusal(form.replace("@", name), ["orders", "json"]), form
    for form in HARMLESS:
        assert names.refusal(form.replace("@", name), ["orders", "json"]) == "", form


def test_the_refusal_says_what_to_write():
    said = names.refusal("import json\nsum = 0\nfinal_answer = 1\n_functions = 2", ["json", "sum", "my_sum"])
    for advice in ("add `as my_json`", "such as `my_sum_`", "final_answer(value)", "Line 4 would replace `_functions`"):
        assert advice in said


def test_built_ins_modules_and_inputs_are_not_protected():
    assert names.refusal("import json\nsum = inputs = _ = _mine = 0", ["orders"]) == ""


def test_deep_code_is_checked_or_left_to_the_sandbox():
    assert "`orders`" in names.refusal("orders = " + "1 + " * 700 + "1", ["orders"])
    for code in ("(" * 50_000, "-" * 50_000 + "1", "a" + ".b" * 50_000, "1" + "+1" * 50_000, "a\0", "'\ud800'"):
        assert names.refusal(code, ["orders"]) == ""


def coder(*tools):
    return type("Coder", (CodeAgent,), {"name": "coder", "provider": "openai", "model": "m", "tools": tools})


def test_a_refused_block_makes_no_call_and_the_run_goes_on(llm, transactional_db):
    made = []
    orders = tool(lambda: made.append(1) or [7], name="orders")
    blocks = ("kept = 1", "kept = 2\norders = orders()", "final_answer = '42'", "final_answer([kept, orders()])")
    llm.script(*(f"<code>\n{block}\n</code>" for block in blocks))
    assert (runs.run(coder(orders), "Go").output, made) == ([1, [7]], [1])
    assert "Line 2 would replace `orders`" in llm.turns[2].text


def test_a_block_that_made_calls_before_the_check_existed_goes_on(llm, transactional_db, monkeypatch):
    pay = tool(lambda: "paid", name="pay", requires_approval=True)
    llm.script("<code>\npay = pay()\nfinal_answer(pay)\n</code>")
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr(names, "refusal", lambda code, functions: "")
        run = runs.run(coder(pay), "Go")
    runs.decide(*open_approvals(), "approve")
    assert runs.finish(run).output == "paid"
