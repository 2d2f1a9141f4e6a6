"""Runs one Modal sandbox, named by the first argument, for the daemon.

Each line of input is `[number, [action, arguments]]`, where an action is a method of `Bridge`.
Each line of output is `[number, result, error]`. The end of the input ends the process.
"""

from __future__ import annotations

import asyncio
import base64
import importlib
import json
import os
import sys
import threading
from collections.abc import AsyncIterator
from typing import Any

APP = "hermes-agent"
OLDEST_SDK = (1, 7)
LONGEST_LIFE = 24 * 3600
FIND_TIMEOUT = 10
PIECE = 1 << 20


class SetupError(Exception):
    """Its text names the fix."""


def load_sdk() -> Any:
    fix = (
        f"run `{sys.executable} -m pip install 'modal>=1.7,<2'`, "
        "or set terminal.modal_python to a Python that has it"
    )
    try:
        modal = importlib.import_module("modal")
        version = modal.__version__
    except (ImportError, AttributeError) as error:
        raise SetupError(f"Modal's SDK is not installed; {fix}") from error
    if not OLDEST_SDK <= tuple(map(int, version.split(".")[:2])) < (2, 0):
        raise SetupError(f"version {version} of Modal's SDK does not suit; {fix}")
    return modal


class Bridge:
    def __init__(self, name: str) -> None:
        self.modal = load_sdk()
        self.name = name
        self.sandbox: Any = None
        self.outputs: dict[int, AsyncIterator[bytes]] = {}
        self.users: dict[int, asyncio.Task[Any] | None] = {}

    async def find(self) -> bool:
        errors = self.modal.exception
        try:
            return await asyncio.wait_for(self.look(), FIND_TIMEOUT)
        except errors.NotFoundError:
            self.sandbox = None
            return False
        except (errors.AuthError, errors.PermissionDeniedError) as error:
            fix = "set MODAL_TOKEN_ID and MODAL_TOKEN_SECRET with `hermes config set`"
            raise SetupError(f"Modal refuses: {error}; {fix}") from error
        except (TimeoutError, errors.ConnectionError) as error:
            raise SetupError("cannot reach Modal; check the network") from error

    async def look(self) -> bool:
        sandbox = self.sandbox or await self.modal.Sandbox.from_name.aio(APP, self.name)
        self.sandbox = sandbox if await sandbox.poll.aio() is None else None
        return self.sandbox is not None

    async def create(
        self,
        image: str,
        snapshot: str | None,
        cpu: float,
        memory: int,
        idle_timeout: int,
        tags: dict[str, str],
    ) -> None:
        app = await self.modal.App.lookup.aio(APP, create_if_missing=True)

        async def create_from(source: Any) -> None:
            self.sandbox = await self.modal.Sandbox.create.aio(
                "sleep",
                "2147483647",
                app=app,
                name=self.name,
                image=source,
                tags=tags,
                timeout=LONGEST_LIFE,
                idle_timeout=idle_timeout,
                # One number would be only a request, which the sandbox may exceed at a price.
                cpu=(cpu, cpu) if cpu else None,
                memory=(memory, memory) if memory else None,
            )

        if snapshot:
            try:
                return await create_from(self.modal.Image.from_id(snapshot))
            except self.modal.exception.NotFoundError:
                pass  # It has expired.
        await create_from(self.modal.Image.from_registry(image).entrypoint([]))

    async def start(self, handle: int, command: str, text: str) -> None:
        self.users[handle] = asyncio.current_task()
        if self.sandbox is None and not await self.find():
            raise SetupError("the sandbox is not running")
        process = await self.sandbox.exec.aio("sh", "-c", command, text=False)
        data = text.encode()
        for start in range(0, len(data), PIECE):
            if start:
                await process.stdin.drain.aio()
            process.stdin.write(data[start : start + PIECE])
        process.stdin.write_eof()
        await process.stdin.drain.aio()
        self.outputs[handle] = process.stdout.__aiter__()

    async def read(self, handle: int) -> str | None:
        self.users[handle] = asyncio.current_task()
        try:
            return base64.b64encode(await self.outputs[handle].__anext__()).decode()
        except StopAsyncIteration:
            return None

    async def close(self, handle: int) -> None:
        if user := self.users.pop(handle, None):
            user.cancel()
            await asyncio.wait([user])
        if close := getattr(self.outputs.pop(handle, None), "aclose", None):
            await close()

    async def snapshot(self, timeout: int) -> str:
        image = await self.sandbox.snapshot_filesystem.aio(timeout)
        return str(image.object_id)

    async def terminate(self) -> None:
        if await self.find():
            await self.sandbox.terminate.aio()
            self.sandbox = None


def main() -> None:
    # Whatever the SDK prints must not mix with the answers.
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    loop = asyncio.new_event_loop()
    bridge: Bridge | None = None
    tasks: set[asyncio.Task[None]] = set()

    async def answer(line: bytes) -> None:
        nonlocal bridge
        number, (action, arguments) = json.loads(line)
        result, problem = None, None
        try:
            bridge = bridge or Bridge(sys.argv[1])
            result = await getattr(bridge, action)(**arguments)
        except SetupError as error:
            problem = str(error)
        except asyncio.CancelledError:
            problem = "cancelled"
        except Exception as error:  # noqa: BLE001 - the daemon reports it
            problem = f"{type(error).__name__}: {error}"
        print(json.dumps([number, result, problem]), file=answers, flush=True)

    def begin(line: bytes) -> None:
        task = loop.create_task(answer(line))
        tasks.add(task)
        task.add_done_callback(tasks.discard)

    def listen() -> None:
        for line in sys.stdin.buffer:
            loop.call_soon_threadsafe(begin, line)
        os._exit(0)

    threading.Thread(target=listen, daemon=True).start()
    loop.run_forever()


if __name__ == "__main__":
    main()
