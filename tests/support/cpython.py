"""Drives the CPython sandbox as the engine does: it keeps the state and the files, and answers the calls."""

from datetime import UTC, datetime
from pathlib import Path

from agents_app.core.sandbox.protocol import Block, Ended
from agents_app.definitions import sandboxes

NOW = datetime(2024, 2, 29, 12, 30, tzinfo=UTC)


class Driver:
    def __init__(self):
        self.sandbox = sandboxes.cpython()
        self.state, self.files, self.asked, self.reads = None, {}, [], []

    def start(self, code, seed="seed"):
        return self.sandbox.start(
            Block(
                code=code,
                functions={"echo": "echo", "final_answer": "final_answer"},
                variables={"inputs": {"task": "Go"}},
                now=NOW,
                seed=seed,
                read_state=lambda: self.reads.append("state") or self.state,
                files={path: lambda path=path: self.reads.append(path) or self.files[path] for path in self.files},
            )
        )

    def run(self, code, seed="seed"):
        """Return the block's report. `echo` gives back its first argument."""
        at, self.asked = self.start(code, seed), []
        while not isinstance(at, Ended):
            self.asked += [args[0] for _, args, _ in at]
            is_answer = at[0][0] == "final_answer"
            at = self.sandbox.finish() if is_answer else self.sandbox.answer([{"result": args[0]} for _, args, _ in at])
        self.ended, self.state = at, at.state or self.state
        for path, content in at.files.items():
            if content is None:
                del self.files[path]
            else:
                self.files[path] = content
        return at.report


def descendants(pid):
    found = []
    for path in Path(f"/proc/{pid}/task").glob("*/children"):
        for child in path.read_text().split():
            found += [int(child), *descendants(child)]
    return found


def process_state(pid):
    """Return the kernel's letter for it: R runs, T is stopped, and Z is dead."""
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0]
    except (FileNotFoundError, ProcessLookupError):
        return "Z"
