"""A `hermesd` in a box, and a connection to its socket."""

from __future__ import annotations

import asyncio
import json
import resource
import time
from pathlib import Path
from typing import Any

from box import Box, Failed, is_alive
from model import Json
from programs import Program

# What most systems give a new process.
USUAL_SOFT_LIMIT = 1024


class Daemon:
    def __init__(self, program: Program, box: Box, hard_limit: int | None = None) -> None:
        self.box, self.binary = box, str(Path(program.binary).with_name("hermesd"))
        self.hard_limit = hard_limit or resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        box.write(".hermes/config.yaml", json.dumps({
            "model": {"default": "bench-model", "provider": "custom", "base_url": box.model.url,
                      "api_key": "bench", "context_length": 1_000_000},
            "agent": {"max_turns": 10_000},
            "delegation": {"max_concurrent_children": 10_000},
        }))

    async def start(self) -> Daemon:
        """Returns once it has answered a call."""
        limit = f"--nofile={min(USUAL_SOFT_LIMIT, self.hard_limit)}:{self.hard_limit}"
        self.pid = self.box.spawn(["prlimit", limit, self.binary]).pid
        while True:
            try:
                self.connection = await self.connect()
                break
            except OSError:
                if not is_alive(self.pid):
                    raise Failed(f"the daemon exited: {self.box.last_words()}") from None
                await asyncio.sleep(0.001)
        await self.call("daemon.status")
        return self

    async def connect(self) -> Connection:
        path = self.box.home / ".hermes/run/hermesd.sock"
        return Connection(*await asyncio.open_unix_connection(path, limit=64 << 20))

    async def call(self, method: str, **params: object) -> Json:
        return await self.connection.call(method, **params)

    async def timed(self, method: str, **params: object) -> float:
        """The milliseconds until the answer."""
        began = time.monotonic()
        await self.call(method, **params)
        return 1000 * (time.monotonic() - began)

    async def spawn(self, count: int) -> tuple[str, list[str]]:
        """A new session and its subagents, whom the model knows as c0, c1 and so on."""
        made = await self.call("session.create", cwd=str(self.box.cwd), env=self.box.env)
        tasks = [{"goal": f"BENCH:c{i} run your steps"} for i in range(count)]
        spawned = await self.call("subagent.spawn", session_id=made["session_id"], tasks=tasks)
        return made["session_id"], spawned["subagent_ids"]

    async def quiet(self, seconds: float = 900) -> None:
        deadline = time.monotonic() + seconds
        while (await self.call("daemon.status"))["active_sessions"]:
            if time.monotonic() > deadline:
                raise Failed("the work does not end")
            await asyncio.sleep(0.1)

    async def ended_as(self, session: str, status: str) -> int:
        count, params = 0, {"session_id": session, "all": True}
        while True:
            page = await self.call("subagent.list", **params)
            count += sum(subagent["status"] == status for subagent in page["subagents"])
            if page.get("next_cursor") is None:
                return count
            params["cursor"] = page["next_cursor"]


class Connection:
    """For one call at a time."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.reader, self.writer = reader, writer

    async def call(self, method: str, **params: Any) -> Json:
        request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        self.writer.write(json.dumps(request).encode() + b"\n")
        answer = json.loads(await self.reader.readline() or '{"error": {"message": "no answer"}}')
        if "error" in answer:
            raise Failed(f"{method}: {answer['error']['message']}")
        result: Json = answer["result"]
        return result
