"""The client that the conformance suite runs, with its server's URL as the argument.

It adds that server to a new profile, signs in if it asks, has an agent call each of its tools, and
answers each question with its default. Only the model is scripted.
"""

import json
import os
import socket
import subprocess
import sys
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

SERVER = "suite"
SAMPLES = {"number": 2, "integer": 2, "string": "text", "boolean": True}


class Model(BaseHTTPRequestHandler):
    """Calls each MCP tool that it is offered once, and then ends its turn."""

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        tools = [tool["function"] for tool in request.get("tools", [])]
        tools = [tool for tool in tools if tool["name"].startswith("mcp__")]
        made = sum(message["role"] == "tool" for message in request["messages"])
        delta: dict[str, Any] = {"content": "done"}
        if made < len(tools):
            properties = tools[made]["parameters"]["properties"]
            arguments = {name: SAMPLES.get(it.get("type")) for name, it in properties.items()}
            function = {"name": tools[made]["name"], "arguments": json.dumps(arguments)}
            delta = {"tool_calls": [{"index": 0, "id": f"call{made}", "function": function}]}
        reason = "stop" if "content" in delta else "tool_calls"
        chunk = {"choices": [{"index": 0, "delta": delta, "finish_reason": reason}]}
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.end_headers()
        self.wfile.write(f"data: {json.dumps(chunk)}\n\ndata: [DONE]\n\n".encode())


def hermes(*words: str) -> str:
    return subprocess.check_output([os.environ["HERMES_BIN"], *words], text=True)


def configure_oauth(scenario: str, folder: Path) -> None:
    """Writes into the config what the scenario has registered for its client."""
    context = json.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT", "{}"))
    oauth = {key: context[key] for key in ("client_id", "client_secret") if key in context}
    if "private_key_pem" in context:
        (folder / "key.pem").write_text(context["private_key_pem"])
        oauth["private_key_file"] = str(folder / "key.pem")
    if scenario.startswith("auth/client-credentials"):
        oauth["grant"] = "client_credentials"
    if scenario == "auth/basic-cimd":
        # This is only an id, which nobody fetches.
        oauth["client_metadata_url"] = "https://conformance-test.local/client-metadata.json"
    for key, value in oauth.items():
        hermes("config", "set", f"mcp_servers.{SERVER}.oauth.{key}", value)


def sign_in_and_run_agent() -> bool:
    """Signs in, and once more if a call fails, as a person does who is asked for more scopes."""
    visit = "import sys, urllib.request; urllib.request.urlopen(sys.argv[1])"
    os.environ["BROWSER"] = f"python3 -c '{visit}'"
    for _ in range(2):
        hermes("auth", "login", SERVER)
        hermes("mcp", "test", SERVER)
        if run_agent():
            return True
    return False


def run_agent() -> bool:
    """Runs one turn, and says whether all of its calls succeeded."""
    connection = socket.socket(socket.AF_UNIX)
    connection.connect(json.loads(hermes("daemon", "start", "--json"))["socket"])
    messages = map(json.loads, connection.makefile("rb"))

    def send(method: str, **params: Any) -> None:
        request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        connection.sendall(json.dumps(request).encode() + b"\n")

    send("session.create", cwd=os.environ["HOME"], env=dict(os.environ))
    session = next(messages)["result"]["session_id"]
    send("session.subscribe", session_id=session, deltas=False)
    send("session.prompt", session_id=session, text="Call each tool.")
    succeeded = True
    for message in messages:
        print(message, flush=True)
        if "error" in message:
            return False
        event = message.get("params", {}).get("result", {})
        if event.get("type") == "approval_requested":
            approval_id = event["approval"]["approval_id"]
            send("approval.respond", approval_id=approval_id, decision="once", text="-")
        elif event.get("type") == "tool_finished":
            succeeded &= "error" not in json.loads(event["result"])
        elif event.get("type") == "session_quiet":
            return succeeded and event["outcome"]["status"] == "completed"
    return False


def main() -> None:
    model = ThreadingHTTPServer(("127.0.0.1", 0), Model)
    threading.Thread(target=model.serve_forever, daemon=True).start()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        home = Path(folder, "profile")
        home.mkdir()
        os.environ.update(HOME=folder, HERMES_HOME=str(home))
        base_url = f"http://127.0.0.1:{model.server_port}/v1"
        (home / "config.yaml").write_text(
            f"model:\n  default: scripted\n  provider: custom\n  base_url: {base_url}\n"
        )
        try:
            hermes("mcp", "add", SERVER, "--url", sys.argv[-1])
            scenario = os.environ["MCP_CONFORMANCE_SCENARIO"]
            configure_oauth(scenario, Path(folder))
            succeeded = sign_in_and_run_agent() if scenario.startswith("auth/") else run_agent()
        finally:
            hermes("daemon", "stop")
    sys.exit(not succeeded)


if __name__ == "__main__":
    main()
