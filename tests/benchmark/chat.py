"""How soon the chat answers a key, in a terminal of 120 by 40."""

from __future__ import annotations

import asyncio
import os
import sys
import time
from statistics import median

from box import Box, Failed, until
from hermesd import Daemon
from model import Reply
from programs import Program
from speed import Figures
from top import Screen

KEY_ROWS: dict[str, float | None] = {
    "Chat: a key shows while a command prints 10 MB a second, median, ms": 16,
    "Chat, the same: 99th percentile, ms": 16,
}
PATH_ROWS: dict[str, float | None] = {
    "Chat: `@` among 100,000 files, the first paths show, ms": 50,
    "Chat, the same: all files are known, ms": None,
    "Chat, the same: a query shows its best path, median, ms": 50,
    "Chat, the same: slowest query, ms": 50,
}

KEYS = 200
RATE = 10_000_000
# It prints coloured lines, and keeps to its rate by the clock.
PRINTER = f"""
import sys, time
began, sent = time.monotonic(), 0
while True:
    line = b"\\x1b[32mok\\x1b[0m test %d of the suite passed" % sent
    sent += sys.stdout.buffer.write((line.ljust(99, b".") + b"\\n") * 1000)
    sys.stdout.flush()
    open("rate", "a").write(f"{{sent / (time.monotonic() - began)}}\\n")
    time.sleep(max(0, began + sent / {RATE} - time.monotonic()))
"""
WORDS = ["account", "billing", "cache", "driver", "engine", "format", "graph", "handler", "index", "journal"]


async def keys(program: Program, box: Box) -> Figures:
    await Daemon(program, box).start()
    (box.cwd / "printer.py").write_text(PRINTER)
    box.model.play(lambda _: Reply("", [program.shell(f"{sys.executable} printer.py")]))
    async with Screen.of(program, box, ["chat", "BENCH:root print"], b"lines so far") as screen:
        times = []
        for number in range(KEYS):
            key = "αβγδε"[number % 5].encode()
            times.append(await shown_after(screen, key, key))
            os.write(screen.terminal, b"\x7f")
            await asyncio.sleep(0.047)
    if float((box.cwd / "rate").read_text().split()[-1]) < 0.95 * RATE:
        raise Failed("the daemon held the command below its rate")
    return dict(zip(KEY_ROWS, (median(times), sorted(times)[KEYS * 99 // 100 - 1]), strict=True))


async def paths(program: Program, box: Box) -> Figures:
    for number in range(100_000):
        *folders, module, kind = (WORDS[int(digit)] for digit in f"{number:05}")
        folder = box.cwd.joinpath("src", *folders)
        if number % 100 == 0:
            folder.mkdir(parents=True)
        (folder / f"{module}_{kind}_{number}.rs").touch()
    # Outside a repository the chat asks for no list before the first `@`, so the first rows are cold.
    await Daemon(program, box).start()
    async with Screen.of(program, box, ["chat"], b"Type a message") as screen:
        first = await shown_after(screen, b"@", b"src/")
        known = first + await shown_after(screen, b"99999", b"journal_journal_99999.rs")
        times = []
        for number in range(10_123, 100_000, 2_903):
            module, kind = (WORDS[int(digit)] for digit in str(number)[-2:])
            name = f"{module}_{kind}_{number}.rs"
            # Each form of query: a whole name, scattered letters, and letters that every path has.
            for query, best in ((name, f"/{name}"), (f"{module[:2]}{kind[0]}{number}", f"/{name}"),
                                ("srcrs", ".rs")):
                os.write(screen.terminal, b"\x15")
                await until(lambda: b"Type a message" in screen.drawn, "the input is not cleared")
                times.append(await shown_after(screen, f"@{query}".encode(), best.encode()))
    return dict(zip(PATH_ROWS, (first, known, median(times), max(times)), strict=True))


async def shown_after(screen: Screen, typed: bytes, wanted: bytes) -> float:
    """The milliseconds from writing keys until the terminal has been sent `wanted`."""
    screen.drawn.clear()
    began = time.monotonic()
    os.write(screen.terminal, typed)
    while wanted not in screen.drawn:
        screen.changed.clear()
        try:
            await asyncio.wait_for(screen.changed.wait(), 30)
        except TimeoutError:
            raise Failed(f"the chat never shows {wanted!r}") from None
    return 1000 * (time.monotonic() - began)
