"""An MCP server that lists and answers whatever a test says, valid or not. Run as a program, it speaks over stdio."""

import json
import os
import sys
import time
from uuid import uuid4


def text(*texts):
    return {"content": [{"type": "text", "text": each} for each in texts]}


def listed(name, schema=None, **more):
    return {"name": name, "inputSchema": {"type": "object", **(schema or {})}, **more}


def respond(message, tools, call):
    """Return the JSON-RPC response, or what `call` returned if that is not a result."""
    params = message.get("params", {})
    match message["method"]:
        case "initialize":
            info = {"name": "peer", "version": "1"}
            result = {"protocolVersion": params["protocolVersion"], "capabilities": {"tools": {}}, "serverInfo": info}
        case "tools/list":
            start = int(params.get("cursor") or 0)
            result = {
                "tools": tools[start : start + 5],
                **({"nextCursor": str(start + 5)} if tools[start + 5 :] else {}),
            }
        case "tools/call":
            result = call(params["name"], params.get("arguments"))
        case _:
            return {"jsonrpc": "2.0", "id": message["id"], "error": {"code": -32601, "message": "No such method"}}
    return {"jsonrpc": "2.0", "id": message["id"], "result": result} if isinstance(result, dict) else result


class Peer:
    """The server over HTTP. `answer` gets a tool's name and arguments, and returns a result or a `Raw`."""

    def __init__(self, loopback, tools, answer=lambda name, arguments: text("ok")):
        self.tools, self.answer = tools, answer
        self.calls, self.sessions_called, self.open = [], [], set()
        self.gone, self.accepts = None, lambda seen: True
        self.server = loopback(self._handle)
        self.url = self.server.url

    def _handle(self, seen):
        from .loopback import Raw

        session = seen.headers.get("mcp-session-id")
        if not self.accepts(seen):
            return Raw("", 401)
        if session and session not in self.open:
            return self.gone or Raw("", 404)
        if seen.method == "DELETE":
            self.open.remove(session)
        if seen.method != "POST" or "id" not in seen.body:
            return Raw("", {"GET": 405, "DELETE": 200, "POST": 202}[seen.method])

        def call(name, arguments):
            self.calls.append((name, arguments))
            self.sessions_called.append(session)
            return self.answer(name, arguments)

        response = respond(seen.body, self.tools, call)
        if seen.body["method"] != "initialize":
            return response
        self.open.add(session := uuid4().hex)
        return Raw(response, headers={"Mcp-Session-Id": session})


def _as_a_program(name, arguments):
    if name == "crash":
        os._exit(1)
    if "variable" in arguments:
        return text(os.environ[arguments["variable"]])
    time.sleep(arguments.get("seconds", 0))
    return text(str(os.getpid()))


if __name__ == "__main__":
    for message in map(json.loads, sys.stdin):
        if "id" in message:
            print(json.dumps(respond(message, [listed("pid"), listed("crash")], _as_a_program)), flush=True)
