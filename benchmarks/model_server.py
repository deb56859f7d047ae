"""A Chat Completions server that does as little as it can. The task says what to do, as in "steps=10 latency=1".

With "limit=120/60", it refuses a request if it has served 120 in the last 60 seconds, and names no delay.
Unlike the tests' server it does not parse the history, so its own time hardly grows with it.
"""

import asyncio
import json
import re
import sys
import time
from typing import Any

_TASK = re.compile(rb"steps=(\d+) latency=([\d.]+)")
_HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: %s\r\nConnection: keep-alive\r\n"
_TOKENS, _TOKEN_SECONDS = 100, 0.05
_REFUSAL = b"HTTP/1.1 429 Too Many Requests\r\nContent-Length: 0\r\n\r\n"
first_seen: dict[str, float] = {}
_served: list[float] = []


def _is_over_limit(body: bytes) -> bool:
    if not (limit := re.search(rb"limit=(\d+)/(\d+)", body[:2000])):
        return False
    _served[:] = [at for at in _served if at > time.monotonic() - int(limit[2])]
    if len(_served) >= int(limit[1]):
        return True
    _served.append(time.monotonic())
    return False


def _reply(body: bytes, steps: int) -> dict[str, Any]:
    at = body.rfind(b"call_no_")
    done = int(body[at + 8 : at + 14]) if at >= 0 else 0
    if done >= steps and b"Calling tools:" not in body:  # smolagents finishes only through a final_answer call.
        return {"role": "assistant", "content": "Done."}
    name, arguments = ("lookup", {"n": done}) if done < steps else ("final_answer", {"answer": "Done."})
    call = {
        "id": f"call_no_{done + 1:06}",
        "type": "function",
        "function": {"name": name, "arguments": json.dumps(arguments)},
    }
    return {"role": "assistant", "content": None, "tool_calls": [call]}


def _completion(body: bytes, steps: int) -> dict[str, Any]:
    message = _reply(body, steps)
    choice = {"index": 0, "message": message, "finish_reason": "stop" if message["content"] else "tool_calls"}
    usage = {"prompt_tokens": len(body) // 4, "completion_tokens": 20, "total_tokens": len(body) // 4 + 20}
    return {
        "id": f"c{time.time_ns()}",
        "object": "chat.completion",
        "created": 1,
        "model": "gpt-4o",
        "choices": [choice],
        "usage": usage,
    }


async def _stream_clock(writer: asyncio.StreamWriter) -> None:
    """Stream tokens that each hold the time at which they were sent."""
    writer.write((_HEAD % b"text/event-stream").replace(b"keep-alive", b"close") + b"\r\n")
    for number in range(_TOKENS, 0, -1):
        await asyncio.sleep(_TOKEN_SECONDS)
        choice = {"delta": {"content": f" {time.time()}"}, "finish_reason": "stop" if number == 1 else None}
        writer.write(f"data: {json.dumps({'choices': [choice]})}\n\n".encode())


async def _serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    try:
        while True:
            head = await reader.readuntil(b"\r\n\r\n")
            length = re.search(rb"content-length: (\d+)", head.lower())
            body = await reader.readexactly(int(length[1]) if length else 0)
            answer: Any = first_seen
            if _is_over_limit(body):
                writer.write(_REFUSAL)
                continue
            if task := _TASK.search(body):
                if label := re.search(rb"label=(\w+)", body[:2000]):
                    first_seen.setdefault(label[1].decode(), time.time())
                await asyncio.sleep(float(task[2]))
                if b'"stream":true' in body[-200:]:
                    return await _stream_clock(writer)
                answer = _completion(body, int(task[1]))
            content = json.dumps(answer).encode()
            writer.write(_HEAD % b"application/json" + b"Content-Length: %d\r\n\r\n%s" % (len(content), content))
    except (asyncio.IncompleteReadError, ConnectionError):
        pass
    finally:
        writer.close()


async def _main(port: int) -> None:
    await (await asyncio.start_server(_serve, "127.0.0.1", port, backlog=1024, limit=2**22)).serve_forever()


if __name__ == "__main__":
    asyncio.run(_main(int(sys.argv[1])))
