"""What `hermes top` itself costs, in a terminal of 120 by 40."""

from __future__ import annotations

import asyncio
import contextlib
import os
import subprocess
import termios
import time
from collections.abc import AsyncIterator, Awaitable

from box import Box, Failed, cpu_of, is_alive, mib, until
from hermesd import Daemon
from model import Reply, Request
from programs import Program
from speed import Figures, reads

ROWS: dict[str, float | None] = dict.fromkeys([
    "`top`, 1,000 subagents in a model call: CPU, % of a core",
    "`top`, the same: CPU for a key, ms",
    "`top`, 1,000 that each read a file every 2 s: CPU, % of a core",
    "`top`, all ended: CPU, % of a core",
    "`top`, all ended: memory, MiB",
])

SECONDS = 10
KEYS = 50
STEPS = 8
SPARKLINE = 60  # the seconds for which an ended agent's row still changes


async def top(program: Program, box: Box) -> Figures:
    daemon, release = await Daemon(program, box).start(), asyncio.Event()
    calls = reads(program, box, STEPS)

    def script(request: Request) -> Reply:
        step = len(request.results)
        return Reply("done", calls[step:][:1], think=2 if step else 0, held=release)

    box.model.play(script)
    await daemon.spawn(1000)
    await until(lambda: len(box.model.log) == 1000, "fewer than 1000 agents called the model")
    async with Screen.of(program, box, ["top"], b"BENCH:c0") as screen:
        await asyncio.sleep(2)
        waiting = await screen.share(asyncio.sleep(SECONDS))
        key = await screen.cpu(screen.press(b"j", KEYS)) / KEYS
        release.set()
        working = await screen.share(asyncio.sleep(SECONDS))
        await daemon.quiet()
        await asyncio.sleep(SPARKLINE + 5)
        ended = await screen.share(asyncio.sleep(SECONDS))
        return dict(zip(ROWS, (waiting, 1000 * key, working, ended, mib(screen.pid)), strict=True))


class Screen:
    def __init__(self, pid: int, terminal: int) -> None:
        self.pid, self.terminal, self.drawn = pid, terminal, bytearray()
        self.changed = asyncio.Event()

    def read(self) -> None:
        self.drawn.extend(os.read(self.terminal, 1 << 16))
        self.changed.set()

    @classmethod
    @contextlib.asynccontextmanager
    async def of(cls, program: Program, box: Box, args: list[str], ready: bytes) -> AsyncIterator[Screen]:
        """Runs the program in a terminal, from when that shows `ready`."""
        loop, (ours, theirs) = asyncio.get_running_loop(), os.openpty()
        termios.tcsetwinsize(theirs, (40, 120))
        child = await asyncio.to_thread(
            subprocess.Popen, ["setsid", "--ctty", program.binary, *args],
            stdin=theirs, stdout=theirs, stderr=theirs, cwd=box.cwd, env=box.env)
        screen = cls(child.pid, ours)
        loop.add_reader(ours, screen.read)
        try:
            await until(lambda: ready in screen.drawn, f"`{args[0]}` never shows {ready!r}", 20)
            yield screen
        finally:
            loop.remove_reader(ours)
            os.close(ours)
            os.close(theirs)

    async def press(self, key: bytes, times: int) -> None:
        for _ in range(times):
            os.write(self.terminal, key)
            await asyncio.sleep(0.1)

    async def cpu(self, meanwhile: Awaitable[None]) -> float:
        before = cpu_of(self.pid)
        await meanwhile
        if not is_alive(self.pid):
            raise Failed("`top` exited")
        return cpu_of(self.pid) - before

    async def share(self, meanwhile: Awaitable[None]) -> float:
        began = time.monotonic()
        return 100 * await self.cpu(meanwhile) / (time.monotonic() - began)
