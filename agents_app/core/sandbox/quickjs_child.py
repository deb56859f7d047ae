"""The child process that runs one JavaScript script.

It exchanges JSON lines with its parent, and imports nothing from this package.
"""

import json
import sys
from contextlib import suppress
from importlib import import_module
from typing import Any

_BRIDGE = """
const _host = (...call) => {
  const reply = JSON.parse(_ask(JSON.stringify({ call })));
  if ("error" in reply) throw new Error(reply.error);
  return reply.value;
};
const console = { log() {}, info() {}, warn() {}, error() {} };
const _main = new (async () => {}).constructor(_code);
"""
_START = """
const _say = (e) => (e == null ? "out of memory" : e instanceof Error ? String(e) : JSON.stringify(e));
var _outcome = JSON.stringify({ error: "it waits for something that never happens" });
_main()
  .then((value) => (_outcome = JSON.stringify({ value })))
  .catch((error) => (_outcome = JSON.stringify({ error: _say(error) })));
"""


def _ask(line: str) -> str:
    print(json.dumps(json.loads(line)), flush=True)
    return sys.stdin.readline() or sys.exit()


def _evaluate(quickjs: Any, job: dict[str, Any]) -> str:
    context = quickjs.Context()
    context.set_memory_limit(job["memory_bytes"])
    context.add_callable("_ask", _ask)
    for name, value in {**job["inputs"], "_code": job["code"]}.items():
        context.set(name, context.parse_json(json.dumps(value)))
    context.eval(_BRIDGE + job["prelude"])
    if job["only_compile"]:
        return "{}"
    context.eval(_START)
    while context.execute_pending_job():
        pass
    return str(context.get("_outcome"))


def main() -> None:
    sys.path[0:0] = sys.argv[1:]
    quickjs = import_module("quickjs")
    job = json.loads(sys.stdin.readline())
    with suppress(ImportError):  # A CPU limit ends an endless loop even if the parent was killed.
        resource = import_module("resource")
        resource.setrlimit(resource.RLIMIT_CPU, (int(job["seconds"]) + 2,) * 2)
    try:
        outcome = json.loads(_evaluate(quickjs, job))
    except quickjs.JSException as error:
        outcome = {"error": str(error).partition("\n")[0]}
    print(json.dumps(outcome), flush=True)


if __name__ == "__main__":
    main()
