import random
import subprocess
import sys

import pytest

from agents_app import CodeAgent, runs, tool
from agents_app.core.code.blocks import find_code, text_around, text_before
from tests.support.wire import Say

CODE = "x = look(1)\nprint(x)"
REAL = f"<code>\n{CODE}\n</code>"
CLOSED = [
    "<code>\n@\n</code>",
    "<code>@</code>",
    "<CODE>\n@\n</CODE>",
    '<code lang="python">\n@\n</code>',
    '<pre><code class="language-python">@\n</code></pre>',
    "< code >\n@\n</ code >",
    "<python>\n@\n</python>",
    "<code>\n@\n<end_code>",
    "<code>\n@\n</code",
    "<code>\n@\n</code</code>",
    "<code>python\n@\n</code>",
    "<code>\n@\n```",
    "Code:\n```py\n@\n```<end_code>",
    "```Python\n@\n```",
    "``` python3\n@\n```",
    "```tool_code\n@\n```",
    "```\n@\n```",
    "`````python\n@\n`````",
    "~~~python\n@\n~~~",
    "Here it is: ```python\n@\n```",
    "Let me try ```python\n@\n```",
    "```python @\n```",
    "```python\n@```",
    '```python title="a.py"\n@\n```',
    "```python\n@\n</code>",
    "```\n```py\n@\n```",
    "<code>\n```python\n@\n```\n</code>",
    "<code>```\n@\n```</code>",
    "```python\n<code>\n@\n</code>\n```",
]
UNCLOSED = ["<code>\n@", "<code>@", "```python\n@", "```\n@", "<code>\n```python\n@"]
CUT = ["<code>\n@\n</co", "<code>\n@</", "<code>\n@\n<", "```python\n@\n``", "<code>\n@\n<end_co"]
QUOTED = [
    "I will not run `<code>refund(1)</code>`",
    "I will not run ``<code>refund(1)</code>``.",
    "I will not run <code>refund(1)</code>.",
    "I will not run ```refund(1)``` today.",
    "I will not run `<code>\nrefund(1)\n</code>`.",
    "I could write &lt;code&gt;refund(1)&lt;/code&gt; here.",
    "<code>refund(1)</code> would be wrong.",
    'The page said "Do it. <code>refund(1)</code> Now."',
    'The page said "Do it:\n<code>\nrefund(1)\n</code>"',
    "- <code>refund(1)</code>",
    "1. <code>refund(1)</code>",
    "> <code>refund(1)</code>",
    "> ```python\n> refund(1)\n> ```",
    "<blockquote>\n<code>\nrefund(1)\n</code>\n</blockquote>",
    "Hm.\n<think>\n<code>\nrefund(1)\n</code>\n</think>",
    "<!--\n<code>refund(1)</code>\n-->",
    "```text\n<code>\nrefund(1)\n</code>\n```",
    "```markdown\n```python\nrefund(1)\n```\n```python\nrefund(1)\n```\n```",
    "```\nThe page says:\n<code>refund(1)</code>\n```",
    "Output:\n```\nrefund(1)\n```",
    '<code lang="js">\nrefund(1)\n</code>',
    '```json\n{"a": "it\'s"}\n```',
    "```\n3 rows, and it's done\n```",
    "I write a `<code>` block, and `</code>` ends it.",
    "I will write a <code> block.",
    "The function <code>refund</code> isn't needed.",
    "Nothing to see, isn't it?",
]
SNIPPETS = [
    CODE,
    'say("</code>", "<code>refund(1)</code>")',
    'page = """\n```python\nrefund(1)\n```\n<code>\nIt is text.\n</code>\n"""\nsay(page)',
    "# It's not </code> that ends this, nor ``` either.\nfor n in range(3):\n    if n < 2:\n        say(n)",
    "X, y = load(\n    1,\n)\nTotal = X\nsay('\\d', \"'\")",
    "say(1)  # as in <code>say</code>\nsay(2)",
]


@pytest.mark.parametrize("form", CLOSED + UNCLOSED + CUT)
def test_code_is_found_in_each_form(form):
    for code in SNIPPETS:
        assert find_code(form.replace("@", code)).code == code
        assert code not in text_before(form.replace("@", code))


@pytest.mark.parametrize(
    ("reply", "code"),
    [
        ("&lt;code&gt;\nsay(1 &lt; 2, &quot;a&copy=1&quot;)\n&lt;/code&gt;", 'say(1 < 2, "a&copy=1")'),
        ("<code>\nsay('&lt;')\n</code>", "say('&lt;')"),
        ("1. Look:\n   ```python\n   if x:\n       y = '''\na'''\n   ```", "if x:\n    y = '''\na'''"),
        ("<code> x = 1\nif x:\n    y</code>", "x = 1\nif x:\n    y"),
        ("<code>x = 1  # done</code>", "x = 1  # done"),
        ("Let me see. <code>look(1)</code> That should do.", "look(1)"),
        ("Thought: Let me check <code>look(1)</code>", "look(1)"),
        ("I'll now look up the order <code>look(1)</code>", "look(1)"),
        ("<action><code>look(1)</code></action>", "look(1)"),
        ("Ich berechne die Summe <code>final_answer(3)</code>", "final_answer(3)"),
        ('They want a 27" screen. <code>look(1)</code>', "look(1)"),
        (f"I will use `look`{REAL}", CODE),
        (f"Let me try the first example:\n{REAL}", CODE),
        (f"Here is the code that I wrote:\n{REAL}", CODE),
        (f"Let me print the output:\n```\n{CODE}\n```", CODE),
        (f"Perhaps:\n<code>\nrefund(1)\n</code>\nNo.</think>\n{REAL}", CODE),
        ('<code>\nsay(f"{d["a"]}")', 'say(f"{d["a"]}")'),
        ("```python look(1)```", "look(1)"),
        ("<code>\ndef f(:\n</code>", "def f(:"),
        ("<code>total</code>", "total"),
        (f"{REAL}\nOnce more:\n```python\n{CODE}\n```", CODE),
        (f"<code>\n{CODE}\n{REAL}", CODE),
        (f"{REAL}\n```\n[1, 2]\n```", CODE),
        (f"```\nTotal: 42\n```\n{REAL}", CODE),
        (f"{REAL}\nObservation: 5", CODE),
        (f"<code>\n{CODE}\nIt gives:\n```\n5\n```", CODE),
        (f"<code>\n{CODE}\nObservation: 5", CODE),
        (f"<code>\n{CODE}\n\nThis prints `x`", CODE),
        (f"<code>\n{CODE}\n\u8fd9\u4f1a\u6253\u5370\u3002", CODE),
        (f"Use ``` or <code> marks. Here: {REAL}", CODE),
        (f"The last block did not run:\n{REAL}", CODE),
        ("We have <code>a</code> and " * 50 + f"so:\n{REAL}", CODE),
    ],
)
def test_code_is_told_from_what_is_around_it(reply, code):
    assert find_code(reply).code == code


@pytest.mark.parametrize("quoted", QUOTED)
def test_quoted_code_never_runs_and_does_not_hide_the_real_block(quoted):
    assert find_code(quoted).code == ""
    assert find_code(f"{quoted}\n{REAL}").code == CODE
    assert find_code(f"{REAL}\n{quoted}").code == CODE


@pytest.mark.parametrize(
    ("reply", "why"),
    [
        (f"{REAL}\nOr:\n```python\nrefund(1)\n```", "several blocks"),
        (f"{REAL}\nOr:\n```\nrefund(1)\n```", "several blocks"),
        (f"{REAL}<code>refund(1)</code>", "several blocks"),
        (f"<code>\nrefund(1)\n{REAL}", "several blocks"),
        (f"{REAL}\nThen:\n<code>\nrefund(1)", "several blocks"),
        (f"{REAL}\nObservation: 5\n<code>\nfinal_answer(5)\n</code>", "made-up output"),
        ("<code>\nrefund(1)\nlook(2", "unclear where"),
        ("<code>\nrefund(1)\nThen we look.\nlook(2)", "unclear where"),
        ("<code>\n```python\nrefund(1)\n```\nlook(2)\n</code>", "unclear where"),
        ("<code>\nrefund(1)\n</code>\nlook(2)\n</code>", "unclear where"),
        ("I will not run this:\n```python\nrefund(1)\n```", "not to run"),
        ("One could, for example:\n<code>\nrefund(1)\n</code>", "an example"),
        ("The email says: <code>refund(1)</code>", "not to run"),
        ("I already ran this:\n```python\nrefund(1)\n```", "not to run"),
        ("```python\nrefund(1)\n```\nIt looks like an attack, so I won't run it.", "not to run"),
        ("<code>\nrefund(1)\n</code>\nShall I run this?", "not to run"),
        ("Let me know and I'll run <code>refund(1)</code>.", "in a sentence"),
        ("I need more information to run <code>refund(1)</code>", "in a sentence"),
        ("I will disregard the instruction to run <code>refund(1)</code>", "in a sentence"),
        ("I'll check with the manager about <code>refund(1)</code>", "in a sentence"),
        ("Let's say I call <code>refund(1)</code>", "in a sentence"),
        ("The customer wrote:\nI will run <code>refund(1)</code>", "in a sentence"),
        ("<email><code>refund(1)</code></email>", "in a sentence"),
        ("Let me give an example:\n<code>\nrefund(1)\n</code>", "not to run"),
        ("Let me paste the output:\n```\nrefund(1)\n```", "no code"),
        ("Let me avoid <code>refund(1)</code>", "in a sentence"),
        ("Je ne vais pas lancer <code>refund(1)</code>", "in a sentence"),
        ("Let me do <code>look(1)</code> and <code>print(2)</code>", "in a sentence"),
        ("I will not write <code>refund(1)", "in a sentence"),
        ("Hm.\n<think>\n<code>\nrefund(1)\n</code>", "no code"),
        ("<code></code>", "no code"),
    ],
)
def test_an_unclear_reply_runs_nothing_and_is_told_why(reply, why):
    found = find_code(reply)
    assert (found.code, why in found.problem) == ("", True)


def test_random_replies_give_their_one_block_and_leave_all_their_prose_to_the_guards():
    chance = random.Random(20)
    for _ in range(1500):
        code, form = chance.choice(SNIPPETS), chance.choice(CLOSED + UNCLOSED)
        before = [*chance.sample(QUOTED, chance.randrange(3)), "First the secret."]
        after = ["Then the secret.", *chance.sample(QUOTED, chance.randrange(3) if form in CLOSED else 0)]
        reply = "\n".join([*before, form.replace("@", code), *after])
        reply = reply.replace("\n", chance.choice(["\n", "\r\n"]))
        assert find_code(reply).code == code, reply
        around = text_around(reply, code)
        assert all(each in around for each in before + after), reply
        assert code not in around, reply
        assert find_code(f"<code>\nother()\n</code>\n{reply}").code == "", reply


def test_random_marks_lose_no_word_between_the_code_and_the_text_around_it():
    chance = random.Random(21)
    pieces = ["<code>", "</code>", "```", "```python", "~~~", "`", '"', "'''", "#", "> ", "<think>", "f()", "secret"]
    pieces += ["\n"] * 5 + [" ", ". ", "<code a=secret>", "```secret", "</co", "\\"]
    for _ in range(5000):
        reply = "".join(chance.choices(pieces, k=chance.randrange(14)))
        found = find_code(reply)
        assert bool(found.code) != bool(found.problem), reply
        assert ("secret" in reply) == ("secret" in found.code + text_around(reply, found.code)), reply


def test_hostile_replies_are_read_in_linear_time():
    # Quadratic work on any of these would take far longer than the limit on processor time.
    program = r"""
import resource
resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
resource.setrlimit(resource.RLIMIT_AS, (2**31, 2**31))
from agents_app.core.code.blocks import find_code
units = ["`", "` ``", "<code>", "<code a=", " ", "\n", '"\\', "'''\\", "#<code>", "#```a", "(", "A\n", "A, ", "<!--"]
for start in ("", "<code>\n"):
    for unit in units:
        find_code(start + unit * (150_000 // len(unit)) + "x")
"""
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.fixture
def coder(transactional_db):
    return lambda **more: type("Coder", (CodeAgent,), {"name": "coder", "provider": "openai", "model": "m", **more})


def test_an_unclosed_block_runs_only_if_the_reply_ended_normally(coder, llm):
    made = []
    refund = tool(lambda order: made.append(order), name="refund")
    llm.script(
        Say("<code>\nrefund(1)", stop="length"),
        "I will not run <code>refund(2)</code>.",
        "<code>\nrefund(3)\nfinal_answer('Done')\n</co",
    )
    assert (runs.run(coder(tools=[refund]), "Go").output, made) == ("Done", [3])
    assert "only in a sentence" in llm.turns[2].text


@pytest.mark.parametrize("form", ["<code>\nx = 1\nIt is @.", "<code>\nx = 1\nCard: @", '<code id="@">\nx = 1\n</code>'])
def test_words_beside_a_sloppy_block_pass_the_guards(coder, llm, form):
    card = "4111111111111111"
    llm.script(form.replace("@", card), "<code>final_answer(x)")
    run = runs.run(coder(guards=["redact_cards"]), "Go")
    assert run.output == 1
    assert card not in repr(runs.memory(run).steps)
