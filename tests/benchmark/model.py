"""A scripted model on loopback, which speaks OpenAI's chat completions and Responses.

An agent is known by the last `BENCH:<name>` in its user messages, and its progress by the tool
results that it sends back, so retries and restarts need no state here.
"""

from __future__ import annotations

import asyncio
import json
import re
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

Json = dict[str, Any]

PIECES_A_SECOND = 50


@dataclass
class Call:
    name: str
    args: Json
    namespace: str | None = None


@dataclass
class Reply:
    text: str = ""
    calls: list[Call] = field(default_factory=list)
    think: float = 0.0
    held: asyncio.Event | None = None  # it is not sent before this is set
    pieces: int = 0  # so many more words are streamed one by one; each is the time of its sending


@dataclass
class Request:
    agent: str  # empty for side requests, such as titles
    arrived: float
    size: int
    results: list[str]  # the agent's tool results so far
    history: list[Json]
    tools: list[Json]
    instructions: str
    answered: float = 0.0


Script = Callable[[Request], Reply]


class Model:
    def __init__(self) -> None:
        self.script: Script = lambda _: Reply("ok")
        self.log: dict[str, list[Request]] = {}
        self.url = ""
        # With their tasks, which asyncio itself would let the collector take while a reply is held.
        self.connections: dict[asyncio.StreamWriter, asyncio.Task[None] | None] = {}

    async def start(self) -> None:
        self.server = await asyncio.start_server(self._serve, "127.0.0.1", 0, backlog=16384)
        self.url = f"http://127.0.0.1:{self.server.sockets[0].getsockname()[1]}/v1"

    def play(self, script: Script) -> None:
        self.script, self.log = script, {}

    def of(self, agent: str) -> list[Request]:
        """Its requests. Only the last keeps its history and results."""
        return self.log.get(agent, [])

    def hang_up(self) -> None:
        for task in filter(None, self.connections.values()):
            task.cancel()

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.connections[writer] = asyncio.current_task()
        try:
            while not writer.is_closing():
                head = (await reader.readuntil(b"\r\n\r\n")).decode("latin-1").lower()
                length = re.search(r"^content-length: *(\d+)", head, re.MULTILINE)
                raw = await reader.readexactly(int(length[1]) if length else 0)
                path = head.split()[1]
                if path.endswith(("/chat/completions", "/responses")):
                    await self._answer(raw, writer)
                elif path == "/v1/models":
                    writer.write(_http("200 OK", {"data": [{"id": "bench-model"}]}))
                else:
                    writer.write(_http("404 Not Found", {}))
                await writer.drain()
        except (asyncio.IncompleteReadError, ConnectionError, asyncio.CancelledError):
            pass
        finally:
            del self.connections[writer]
            writer.close()

    async def _answer(self, raw: bytes, writer: asyncio.StreamWriter) -> None:
        arrived = time.monotonic()
        body = json.loads(raw)
        request = _parse(body, arrived, len(raw))
        streams, is_chat = body.get("stream"), "input" not in body
        del body
        log = self.log.setdefault(request.agent, [])
        if log:
            log[-1].results, log[-1].history, log[-1].tools = [], [], []
        log.append(request)
        reply = self.script(request) if request.agent else Reply("ok")
        prefix = f"call_{request.agent}_{len(request.results)}"
        await asyncio.sleep(reply.think)
        if reply.held:
            await reply.held.wait()
        if streams:
            out = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n"
            out += b"Transfer-Encoding: chunked\r\n\r\n"
            events = _chat_events(reply, prefix) if is_chat else _response_events(reply, prefix)
            if reply.pieces:
                opening = 1 if is_chat else 2
                writer.write(out + _chunks(events[:opening]))
                out, events = b"", events[opening:]
                await _stream_pieces(writer, reply.pieces, is_chat)
            out += _chunks([*events, ""])
        else:
            out = _http("200 OK", _completion(reply, prefix))
        request.answered = time.monotonic()
        writer.write(out)


async def _stream_pieces(writer: asyncio.StreamWriter, count: int, is_chat: bool) -> None:
    began = time.monotonic()
    for number in range(count):
        await asyncio.sleep(began + number / PIECES_A_SECOND - time.monotonic())
        word = f" {time.monotonic():.4f}"
        event: Json = {"type": "response.output_text.delta", "output_index": 0, "delta": word}
        if is_chat:
            event = {"choices": [{"index": 0, "delta": {"content": word}}]}
        writer.write(_chunks([f"data: {json.dumps(event)}\n\n"]))


def _chunks(events: list[str]) -> bytes:
    return "".join(f"{len(event):x}\r\n{event}\r\n" for event in events).encode()


def _parse(body: Json, arrived: float, size: int) -> Request:
    items = body.get("messages") or body.get("input") or []
    said = json.dumps([i.get("content") for i in items if i.get("role") == "user"])
    names = re.findall(r"BENCH:(\w+)", said)
    agent = names[-1] if names and body.get("tools") else ""
    results = [
        str(i.get("content") or i.get("output"))
        for i in items
        if (i.get("role") == "tool" or i.get("type") == "function_call_output")
        and (i.get("tool_call_id") or i["call_id"]).startswith(f"call_{agent}_")
    ]
    return Request(agent, arrived, size, results, items, body.get("tools", []),
                   body.get("instructions", ""))


def _http(status: str, body: Json) -> bytes:
    text = json.dumps(body)
    head = f"HTTP/1.1 {status}\r\nContent-Type: application/json\r\nContent-Length: {len(text)}"
    return f"{head}\r\n\r\n{text}".encode()


def _completion(reply: Reply, prefix: str) -> Json:
    message: Json = {"role": "assistant", "content": reply.text or None}
    if reply.calls:
        message["tool_calls"] = [
            {"id": f"{prefix}_{i}", "type": "function",
             "function": {"name": c.name, "arguments": json.dumps(c.args)}}
            for i, c in enumerate(reply.calls)
        ]
    finish = "tool_calls" if reply.calls else "stop"
    return {
        "id": f"chatcmpl-{prefix}", "object": "chat.completion", "created": 1,
        "model": "bench-model",
        "choices": [{"index": 0, "message": message, "finish_reason": finish}],
        "usage": {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 110},
    }


def _chat_events(reply: Reply, prefix: str) -> list[str]:
    whole = _completion(reply, prefix)
    choice, usage = whole.pop("choices")[0], whole.pop("usage")
    whole["object"] = "chat.completion.chunk"
    deltas: list[Json] = [{"role": "assistant", "content": reply.text}]
    for i, call in enumerate(choice["message"].get("tool_calls", [])):
        name, args = call["function"]["name"], call["function"]["arguments"]
        first = {**call, "index": i, "function": {"name": name, "arguments": args[:20]}}
        rest = {"index": i, "function": {"arguments": args[20:]}}
        deltas += [{"tool_calls": [first]}, {"tool_calls": [rest]}]
    chunks = [{**whole, "choices": [{"index": 0, "delta": d}]} for d in deltas]
    last = {"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}
    chunks.append({**whole, "choices": [last], "usage": usage})
    return [*(f"data: {json.dumps(c)}\n\n" for c in chunks), "data: [DONE]\n\n"]


def _response_events(reply: Reply, prefix: str) -> list[str]:
    items: list[Json] = [
        {"type": "function_call", "call_id": f"{prefix}_{i}", "name": c.name,
         "arguments": json.dumps(c.args), **({"namespace": c.namespace} if c.namespace else {})}
        for i, c in enumerate(reply.calls)
    ] or [{"type": "message", "role": "assistant",
           "content": [{"type": "output_text", "text": reply.text}]}]
    response = {"id": f"resp_{prefix}"}
    usage = {"input_tokens": 100, "output_tokens": 10, "total_tokens": 110}
    events: list[Json] = [{"type": "response.created", "response": response}]
    for i, item in enumerate(items):
        for stage in ("added", "done"):
            kind = f"response.output_item.{stage}"
            events.append({"type": kind, "output_index": i, "item": item})
    events.append({"type": "response.completed", "response": {**response, "usage": usage}})
    return [f"event: {e['type']}\ndata: {json.dumps(e)}\n\n" for e in events]
