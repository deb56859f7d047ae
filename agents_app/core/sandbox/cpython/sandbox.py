"""Runs a code agent's blocks in a confined Python process, which stays warm from one block to the next."""

import hmac
from typing import Any

from ...errors import ConfigurationError
from ...jsonvalues import JSONObject
from .. import prelude, report
from ..protocol import Asked, Block, Ended, SandboxName, UnreadableState
from . import description, messages
from .bubblewrap import MAX_ENTRIES, MAX_THREADS
from .child.folder import MAX_FILE_BYTES, is_plain_path
from .child.wire import MAX_STATE_BYTES
from .launching import Launcher
from .process import Broken, Process

LOAD_SECONDS = 60
SAVE_SECONDS = 20


class CPythonSandbox:
    name: SandboxName = "cpython"

    def __init__(self, launcher: Launcher, seed_key: bytes) -> None:
        """`seed_key` is a secret that all workers share. Without it, the code's random values could be guessed."""
        self._launcher, self._limits, self._seed_key = launcher, launcher.limits, seed_key
        self._process: Process | None = None
        self._report = report.Report()
        self._notes: list[str] = []
        self._held: set[str] = set()
        """The paths in the process's working folder."""
        self._seconds_left = 0.0
        self._is_in_block = False

    def describe(self) -> str:
        try:
            ready = description.installation(self._launcher)
        except ConfigurationError:
            return description.RULES
        return f"- This is Python {ready.version}. {description.importable(ready)}\n{description.RULES}"

    def check(self) -> None:
        description.installation(self._launcher)

    def start(self, block: Block) -> list[Asked] | Ended:
        self._report, self._notes = report.Report(), []
        if self._is_in_block or (self._process and not self._process.is_alive):
            self.close()
        self._is_in_block = True
        try:
            self._prepare(block)
        except Broken as error:
            if error.limit == "time":
                return self.stop(f"The variables and files took over {LOAD_SECONDS} seconds to load.")
            return self.stop(self._reason(error.limit))
        except BaseException:
            self.close()
            raise
        self._seconds_left = self._limits.seconds
        return self._run({})

    def answer(self, outcomes: list[JSONObject]) -> list[Asked] | Ended:
        return self._run({"outcomes": outcomes})

    def finish(self) -> Ended:
        ended = self._save("")
        self.close()
        return Ended(ended.report, files=ended.files)

    def stop(self, reason: str) -> Ended:
        self.close()
        return Ended(self._report.text(f"{reason} {report.UNDONE}"))

    def close(self) -> None:
        process, self._process, self._held, self._is_in_block = self._process, None, set(), False
        if process:
            process.close()

    def _prepare(self, block: Block) -> None:
        """Bring the process to where the block starts. None of this counts as the block's time."""
        state, start = None, "warm"
        if self._process is None:
            state = block.read_state()
            start = "variables" if state is None else "state"
            self._process, _ = self._launcher.start(on_wait=block.on_wait)
        process = self._process
        process.on_output, process.on_wait = lambda text: None, block.on_wait
        self._request(
            LOAD_SECONDS,
            start=start,
            code=block.code,
            prelude=prelude.source(block.functions),
            variables=block.variables if start == "variables" else {},
            now=block.now.timestamp(),
            seed=hmac.new(self._seed_key, block.seed.encode(), "sha256").hexdigest(),
            remove=sorted(self._held - set(block.files)),
        )
        if state is not None:
            self._restore(process, state)
        self._send_files(process, block)
        self._notes += process.receive(messages.Prepared).notes
        process.on_output = self._report.print

    def _restore(self, process: Process, state: bytes) -> None:
        try:
            process.send_part(state)
            problem = process.receive(messages.Restored).problem
        except Broken as error:
            if error.limit:
                raise
            problem = "loading them crashed the sandbox"
        if problem:
            raise UnreadableState(problem)

    def _send_files(self, process: Process, block: Block) -> None:
        self._held &= set(block.files)
        for path in sorted(set(block.files) - self._held):
            content = block.files[path]() if is_plain_path(path) else None
            process.allow(LOAD_SECONDS)  # The storage has its own deadline.
            if content is None:
                self._notes.append(f"{path!r} could not be read, and is not in the working folder.")
                continue
            process.send(path)
            process.send_part(content)
            self._held.add(path)
        process.send(None)

    def _request(self, seconds: float, **fields: Any) -> Process:
        if self._process is None:
            raise Broken
        self._process.allow(seconds)
        self._process.send({"seconds": seconds, **fields})
        return self._process

    def _run(self, request: JSONObject) -> list[Asked] | Ended:
        try:
            process = self._request(self._seconds_left, **request)
            message: Any = process.receive(messages.Calls, messages.Ran)
        except Broken as error:
            return self.stop(self._reason(error.limit))
        if isinstance(message, messages.Calls):
            self._seconds_left = process.seconds_left
            process.pause()
            return message.calls
        return self.stop(self._reason(message.limit)) if message.limit else self._save(self._ending(message))

    def _ending(self, ran: messages.Ran) -> str:
        if ran.is_import_error:
            return f"{ran.error}\n{description.importable(description.installation(self._launcher))}"
        return ran.error if ran.value is None else report.last_value(ran.value, ran.value_length)

    def _save(self, ending: str) -> Ended:
        try:
            process = self._request(SAVE_SECONDS)
            saved = process.receive(messages.Saved)
            state = process.receive_part(MAX_STATE_BYTES)
            files: dict[str, bytes | None] = dict.fromkeys(sorted(self._held.intersection(saved.deleted)))
            files.update({path: process.receive_part(MAX_FILE_BYTES) for path in saved.written})
        except Broken as error:
            why = f"It took over {SAVE_SECONDS} seconds." if error.limit == "time" else self._reason(error.limit)
            return self.stop(f"{ending}\nThe variables and files could not be saved. {why}")
        self._held = self._held.union(saved.written).intersection(saved.held)
        self._is_in_block = False
        process.pause()
        notes = [*self._notes, *saved.notes]
        if saved.has_threads:
            self.close()
            notes.append("Threads that were still running were ended.")
        return Ended(self._report.text("\n".join([ending, *notes])), state or None, files)

    def _reason(self, limit: str) -> str:
        reasons = {
            "time": report.too_slow(self._limits),
            "memory": report.too_big(self._limits),
            "disk": f"The code went over its {self._limits.disk_bytes // 10**6} MB of disk. Write less.",
            "entries": f"The code went over its limit of {MAX_ENTRIES} files on disk. Write fewer.",
            "processes": "The code is limited to one process, and tried to start another. Do the work in Python.",
            "threads": f"The code started too many threads: the limit is {MAX_THREADS}, or what fits in its memory.",
        }
        return reasons.get(limit, report.CRASHED)
