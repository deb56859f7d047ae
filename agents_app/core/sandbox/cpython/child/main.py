"""Serves the worker's requests, one block after another."""

import builtins
import decimal
import gc
import importlib
import os
import sys
import threading
from contextlib import suppress
from dataclasses import asdict
from types import ModuleType
from typing import Any, NoReturn

from . import confinement, contexts, libraries, own_modules, pickling, plots, running, variables
from .chance import Chance
from .clock import Clock
from .folder import Folder, flush_open_files
from .values import plain
from .wire import Wire


def serve() -> None:
    wire = Wire()
    setup = wire.receive()
    try:
        folder = Folder(setup["scratch"])
        confinement.limit_resources(setup["memory_bytes"], setup["disk_bytes"])
        _filter_system_calls(setup["needs_filter"])
    except (OSError, ValueError) as error:
        sys.exit(str(error))
    version = ".".join(map(str, sys.version_info[:2]))
    wire.send("ready", version=version, libraries=libraries.installed() if setup["lists_libraries"] else [])
    session = _Session(wire, folder)
    while True:
        session.run_block()


def _filter_system_calls(is_required: bool) -> None:
    try:
        confinement.filter_system_calls()
    except OSError:
        if is_required:
            raise


class _Session:
    def __init__(self, wire: Wire, folder: Folder) -> None:
        self._wire, self._folder = wire, folder
        self._clock, self._chance = Clock(), Chance()
        plots.install(str(folder.root))
        self._imports: set[tuple[str, str]] = set()
        own_modules.install(str(folder.root), self._imports)
        contexts.install()
        self._public: dict[str, Any] = {}
        self._thread = threading.get_ident()
        self._is_running = False
        sys.modules["__main__"] = ModuleType("__main__")
        self._namespace = vars(sys.modules["__main__"])
        self._namespace["__builtins__"] = builtins

    def run_block(self) -> None:
        block = self._wire.receive()
        self._clock.now = block["now"]
        notes = self._prepare(block)
        self._wire.send("prepared", notes=[note for note in notes if note][:20])
        self._wire.receive_turn()
        self._chance.start_block(block["seed"])
        self._is_running = True
        outcome = running.run(block["code"], self._namespace, self._imports)
        self._is_running = False
        self._wire.send("ran", **asdict(outcome))
        self._wire.receive_turn()
        self._save()

    def _prepare(self, block: dict[str, Any]) -> list[str]:
        self._wire.reset_streams()
        os.chdir(self._folder.root)
        self._define(block["prelude"])
        if block["start"] == "state":
            self._restore(self._wire.receive_part())
        elif block["start"] == "variables":
            self._namespace.update(block["variables"])
        for path in block["remove"]:
            self._folder.remove(path)
        notes = []
        while (path := self._wire.receive()) is not None:
            notes.append(self._folder.put(path, self._wire.receive_part()))
        return notes

    def _define(self, prelude: str) -> None:
        """The prelude has a namespace of its own, so that no variable can break it."""
        if not pickling.provided:
            defined: dict[str, Any] = {"__name__": "prelude", "_host": self._call}
            exec(compile(prelude, "<prelude>", "exec"), defined)
            pickling.provided.update({name: value for name, value in defined.items() if callable(value)})
            self._public = {name: defined[name] for name in _public(defined)}
        for name, value in self._public.items():
            self._namespace.setdefault(name, value)

    def _restore(self, state: bytes) -> None:
        try:
            variables.load(state, self._namespace, self._restore_surroundings)
        except BaseException as error:
            self._wire.send("restored", problem=f"{type(error).__name__}: {error}"[:500])
        else:
            self._wire.send("restored", problem="")

    def _restore_surroundings(self, surroundings: Any) -> None:
        imports, subfolders, chance, context = surroundings
        for module, _ in imports:
            with suppress(ImportError):  # The block that needs it will say so.
                importlib.import_module(module)
        self._imports.update(imports)
        self._folder.make_subfolders(subfolders)
        self._chance.restore(chance)
        decimal.setcontext(context)

    def _save(self) -> None:
        closed = plots.close_figures()
        installed = sys.modules.keys() - own_modules.loaded().keys()
        imports = sorted(each for each in self._imports if each[0] in installed)
        surroundings = imports, self._folder.subfolders(), self._chance.state(), decimal.getcontext()
        state, note = variables.save(self._namespace, surroundings, imports)
        if note:
            flush_open_files()
            gc.collect()  # A dropped connection would otherwise keep its database locked.
        self._send_files([each for each in (closed, note) if each], state)

    def _send_files(self, notes: list[str], state: bytes) -> None:
        written, deleted, refusals = self._folder.changes()
        fields = {"written": written, "deleted": deleted, "held": self._folder.paths, "notes": notes + refusals}
        self._wire.send("saved", state, has_threads=len(sys._current_frames()) > 1, **fields)
        for path in written:
            self._wire.send_part((self._folder.root / path).read_bytes())

    def _call(self, calls: Any) -> Any:
        if threading.get_ident() != self._thread or not self._is_running:
            raise TypeError("Functions can be called only from the block's main thread. Use parallel() instead.")
        try:
            self._wire.send("calls", calls=plain(calls))
        except (ValueError, TypeError, RecursionError) as error:
            raise TypeError(f"The arguments cannot be passed: {error}") from None
        request = self._wire.receive_turn()
        if "outcomes" not in request:
            self._finish()
        return request["outcomes"]

    def _finish(self) -> NoReturn:
        """Leave without returning to the code, which could catch any exception and carry on."""
        self._is_running = False
        with suppress(BaseException):
            contexts.leave_all()
            flush_open_files()
            self._send_files([], b"")
            self._wire.receive_turn()
        os._exit(0)


def _public(defined: dict[str, Any]) -> list[str]:
    tools = {function.__name__ for function in defined["_functions"]}
    return [name for name, value in defined.items() if callable(value) and (name in tools or not name.startswith("_"))]
