"""Modal's control plane and command router on loopback, built on the SDK's own messages.

Usage: FAKE_KEY=KEY fake_modal.py STORE

It prints its URL. A running sandbox is a folder in STORE/running,
and a snapshot is one in STORE/saved. Each request to make a sandbox is added to STORE/orders.
"""

import asyncio
import base64
import json
import os
import shutil
import signal
import socket
import sys
import time
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Any

from google.protobuf.json_format import MessageToDict
from grpclib import GRPCError, Status
from grpclib.const import Cardinality, Handler
from grpclib.server import Server
from modal_proto import api_pb2 as api
from modal_proto import task_command_router_pb2 as router

STORE, KEY = Path(sys.argv[1]), os.environ["FAKE_KEY"]
RUNNING, SAVED = STORE / "running", STORE / "saved"


def token() -> str:
    claims = json.dumps({"exp": time.time() + 3600}).encode()
    return f"e30.{base64.urlsafe_b64encode(claims).decode().rstrip('=')}.c2ln"


def folder(sandbox: str) -> Path:
    if not (RUNNING / sandbox).exists():
        raise GRPCError(Status.NOT_FOUND, "the sandbox has finished")
    return RUNNING / sandbox


class Modal:
    """Each method in capitals serves the call of its name, and gives the fields of the reply."""

    def __init__(self, url: str) -> None:
        self.url = url
        self.names: dict[str, str] = {}
        self.processes: dict[str, asyncio.subprocess.Process] = {}

    def __mapping__(self) -> dict[str, Handler]:
        services = [s for m in (api, router) for s in m.DESCRIPTOR.services_by_name.values()]
        return {
            f"/{service.full_name}/{method.name}": self.handler(module, method)
            for service in services
            for module in [api if service.file is api.DESCRIPTOR else router]
            for method in service.methods
            if hasattr(self, method.name)
        }

    def handler(self, module: Any, method: Any) -> Handler:
        asked = getattr(module, method.input_type.name)
        reply = getattr(module, method.output_type.name)
        call = getattr(self, method.name)

        async def serve(stream: Any) -> None:
            given = stream.metadata.get("x-modal-token-secret")
            if module is api and given != KEY:
                raise GRPCError(Status.UNAUTHENTICATED, f"{given} is not valid")
            request = await stream.recv_message()
            if method.server_streaming:
                async for fields in call(request):
                    await stream.send_message(reply(**fields))
            else:
                await stream.send_message(reply(**await call(request)))

        kind = Cardinality.UNARY_STREAM if method.server_streaming else Cardinality.UNARY_UNARY
        return Handler(serve, kind, asked, reply)

    async def AuthTokenGet(self, _: Any) -> dict[str, Any]:
        return {"token": token()}

    async def AppGetOrCreate(self, _: Any) -> dict[str, Any]:
        return {"app_id": "ap-1"}

    async def EnvironmentGetOrCreate(self, _: Any) -> dict[str, Any]:
        settings = {"image_builder_version": "2025.06"}
        return {"environment_id": "en-1", "metadata": {"name": "main", "settings": settings}}

    async def ImageGetOrCreate(self, _: Any) -> dict[str, Any]:
        return {"image_id": "im-base", "result": {"status": "GENERIC_STATUS_SUCCESS"}}

    async def ImageFromId(self, request: Any) -> dict[str, Any]:
        if not (SAVED / request.image_id).exists():
            raise GRPCError(Status.NOT_FOUND, "no such image")
        return {"image_id": request.image_id}

    async def SandboxCreateV2(self, request: Any) -> dict[str, Any]:
        name, image = request.definition.name, SAVED / request.definition.image_id
        if (RUNNING / self.names.get(name, "none")).exists():
            raise GRPCError(Status.ALREADY_EXISTS, "the name is in use")
        with (STORE / "orders").open("a") as orders:
            print(json.dumps(MessageToDict(request.definition)), file=orders)
        sandbox = self.names[name] = f"sb-{uuid.uuid4().hex}"
        if image.exists():
            shutil.copytree(image, RUNNING / sandbox, symlinks=True)
        (RUNNING / sandbox).mkdir(exist_ok=True)
        return {"sandbox_id": sandbox, "task_id": sandbox}

    async def SandboxGetByName(self, request: Any) -> dict[str, Any]:
        return {"sandbox": {"sandbox": {"id": folder(self.names.get(request.name, "none")).name}}}

    async def SandboxGetFromName(self, _: Any) -> dict[str, Any]:
        raise GRPCError(Status.NOT_FOUND, "no such sandbox")

    async def SandboxWaitV2(self, request: Any) -> dict[str, Any]:
        running = (RUNNING / request.sandbox_id).exists()
        return {} if running else {"result": {"status": "GENERIC_STATUS_TERMINATED"}}

    async def SandboxGetTaskIdV2(self, request: Any) -> dict[str, Any]:
        return {"task_id": request.sandbox_id}

    async def SandboxGetCommandRouterAccess(self, _: Any) -> dict[str, Any]:
        return {"url": self.url, "jwt": token()}

    async def SandboxTerminateV2(self, request: Any) -> dict[str, Any]:
        home = folder(request.sandbox_id)
        shutil.rmtree(home)
        for process in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                if f"HOME={home}\0".encode() in (process / "environ").read_bytes():
                    os.kill(int(process.name), signal.SIGKILL)
        return {}

    async def TaskExecStart(self, request: Any) -> dict[str, Any]:
        self.processes[request.exec_id] = await asyncio.create_subprocess_exec(
            *request.command_args,
            env={"HOME": str(folder(request.task_id)), "PATH": "/usr/bin:/bin"},
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.DEVNULL,
            start_new_session=True,
        )
        return {}

    async def TaskExecStdinWrite(self, request: Any) -> dict[str, Any]:
        stdin = self.processes[request.exec_id].stdin
        stdin.write(request.data)
        if request.eof:
            stdin.close()
        return {}

    async def TaskExecStdioRead(self, request: Any) -> Any:
        while data := await self.processes[request.exec_id].stdout.read(65536):
            yield {"data": data}

    async def TaskSnapshotFilesystem(self, request: Any) -> dict[str, Any]:
        image = f"im-{uuid.uuid4().hex}"
        with suppress(shutil.Error):  # Named pipes are left out.
            shutil.copytree(folder(request.task_id), SAVED / image, symlinks=True)
        return {"image_id": image}


async def main() -> None:
    listener = socket.create_server(("127.0.0.1", 0))
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    server = Server([Modal(url)])
    await server.start(sock=listener)
    print(url, flush=True)
    await server.wait_closed()


asyncio.run(main())
