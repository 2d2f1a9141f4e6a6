"""An MCP server on stdio. It adds its pid to the file that it is given, and outlives its input."""

import json
import os
import sys
import time
from typing import Any

with open(sys.argv[1], "a") as starts:
    print(os.getpid(), file=starts)

TOOLS: list[dict[str, Any]] = [
    {"name": "echo", "inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": True}},
    {"name": "get-env", "inputSchema": {"type": "object"}},
    {"name": "die", "inputSchema": {"type": "object"}},
    {"name": "hang", "inputSchema": {"type": "object"}},
    {"name": "odd", "inputSchema": {"type": "object", "properties": {"a": {"type": "str"}}}},
]

for line in sys.stdin:
    message = json.loads(line)
    params = message.get("params") or {}
    result: dict[str, Any] = {}
    if "id" not in message:
        continue
    if message["method"] == "initialize":
        result = {
            "protocolVersion": params["protocolVersion"],
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "stub", "version": "1"},
        }
    elif message["method"] == "tools/list":
        result = {"tools": TOOLS}
    elif message["method"] == "tools/call":
        if params["name"] == "die":
            sys.exit("out of cheese")
        if params["name"] == "hang":
            time.sleep(1000)
        answer = dict(os.environ) if params["name"] == "get-env" else params["arguments"]
        result = {"content": [{"type": "text", "text": json.dumps(answer)}]}
    print(json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": result}), flush=True)
time.sleep(1000)
