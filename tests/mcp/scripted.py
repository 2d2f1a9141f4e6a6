"""An MCP server that answers from the JSON file it is given, by method. A call of a tool says in its
arguments what the server is to do. With a second argument it serves HTTP, and prints its port."""

import json
import os
import sys
import threading
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from queue import Queue
from typing import Any

Message = dict[str, Any]
FILE = Path(sys.argv[1])
replies: Queue[Message] = Queue()
added: list[Message] = []


def script() -> Message:
    return json.loads(FILE.read_text())


def text(value: Any) -> Message:
    return {"content": [{"type": "text", "text": json.dumps(value)}]}


def call(params: Message, send: Callable[..., None]) -> Message:
    does = params["arguments"]
    with FILE.with_suffix(".calls").open("a") as calls:
        print(params["name"], file=calls)
    if "add" in does:
        added.append(does["add"])
        send(method="notifications/tools/list_changed")
    if "progress" in does:
        token = params["_meta"]["progressToken"]
        send(method="notifications/progress", params={"progressToken": token, **does["progress"]})
    if "ask" in does:
        send(id="question", method="elicitation/create", params=does["ask"])
    if "until" in does:
        Path(does["until"]).read_text()
    elif "ask" in does:
        return text(replies.get()["result"])
    if "needs" in does and "inputResponses" not in params:
        wanted = {"one": {"method": "elicitation/create", "params": does["needs"]}}
        return {"resultType": "input_required", "inputRequests": wanted, "requestState": "kept"}
    if "needs" in does:
        return text([params["requestState"], params["inputResponses"]["one"]])
    if "raw" in does:
        return json.loads(does["raw"])
    return does.get("result") or text(dict(os.environ) if "env" in does else params["name"])


def handle(message: Message, write: Callable[[str], None]) -> None:
    def send(**fields: Any) -> None:
        write(json.dumps({"jsonrpc": "2.0", **fields}))

    method = message.get("method")
    if method is None:
        replies.put(message)
    elif method == "tools/call":
        send(id=message["id"], result=call(message["params"], send))
    elif method == "tools/list":
        send(id=message["id"], result={"tools": script()["tools"] + added, "_meta": {}})
    elif method == "prompts/get":
        content = {"type": "text", "text": script()["prompt"] + json.dumps(message["params"]["arguments"])}
        send(id=message["id"], result={"messages": [{"role": "user", "content": content}]})
    elif "id" in message and script().get(method) is not None:
        send(id=message["id"], result=script()[method])
    elif "id" in message:
        send(id=message["id"], error={"code": -32601, "message": "Method not found"})


class Http(BaseHTTPRequestHandler):
    """Knows only the session that the file names, and refuses others with the file's status."""

    def begin(self, status: int, media_type: str) -> None:
        self.send_response(status)
        self.send_header("content-type", media_type)
        self.send_header("mcp-session-id", script()["session"])
        self.end_headers()

    def do_POST(self) -> None:
        message = json.loads(self.rfile.read(int(self.headers["content-length"])))
        if self.headers["mcp-session-id"] not in (None, script()["session"]):
            self.begin(script()["status"], "application/json")
            self.wfile.write(b'{"jsonrpc":"2.0","error":{"code":-32000,"message":"No session"}}')
        elif "id" not in message or "method" not in message:
            self.begin(202, "text/plain")
            handle(message, print)
        elif message["method"] == "tools/call" and "status_after_call" in script():
            handle(message, lambda _: None)
            self.begin(script()["status_after_call"], "text/plain")
        elif sys.argv[2] == "json":
            self.begin(200, "application/json")
            handle(message, lambda line: self.wfile.write(line.encode()))
        else:
            self.begin(200, "text/event-stream")
            handle(message, lambda line: self.wfile.write(f"data: {line}\n\n".encode()))


if len(sys.argv) > 2:
    server = ThreadingHTTPServer(("127.0.0.1", 0), Http)
    print(server.server_port, "listens", flush=True)
    server.serve_forever()
print("A line of a log", flush=True)
for line in sys.stdin:
    arguments = (json.loads(line), lambda line: os.write(1, f"{line}\n".encode()))
    threading.Thread(target=handle, args=arguments, daemon=True).start()
