"""What the daemon alone spends on work of a real size: memory, streams and the journal's bytes."""

from __future__ import annotations

import asyncio
import contextlib
import json
import re
import sqlite3
import time
from statistics import median, quantiles

from box import Box, Failed, cpu_of, mib, proc, until
from hermesd import Connection, Daemon
from model import Reply, Request
from programs import Program
from real_size import PIECES, LargeContexts
from speed import Figures, ask
from tokens import calls_for

# Each row, and the most that its figure is meant to be.
ROWS: dict[str, float | None] = {
    "200 subagents in a model call with 400 kB each: daemon, MiB": 130,
    "The same: daemon's peak resident size, MiB": None,
    "100 subagents streaming to three clients: daemon's CPU, % of a core": None,
    "The same: median delay of a word, ms": None,
    "The same: 99th percentile, ms": None,
    "The same: words that a client saw only in the whole reply": 0,
    "Journal for a step that reads or greps, kB": None,
    "The same: what the model is sent of the step, kB": None,
}


async def contexts(program: Program, box: Box) -> Figures:
    daemon = await Daemon(program, box).start()
    box.model.play(children := LargeContexts(program, box, 200))
    await daemon.spawn(200)
    await until(lambda: len(children.full) == 200, "the subagents do not fill their contexts")
    peak = re.findall(r"VmHWM:\s+(\d+)", proc(daemon.pid, "status"))
    return {
        "200 subagents in a model call with 400 kB each: daemon, MiB": mib(daemon.pid),
        "The same: daemon's peak resident size, MiB": int(peak[0]) / 1024,
    }


async def delays_of_words(client: Connection, replies: int) -> list[float]:
    delays: list[float] = []
    while replies:
        if not (line := await client.reader.readline()):
            raise Failed("the daemon closed a client's connection")
        event = json.loads(line)["params"]["result"]
        replies -= event["type"] == "assistant_message"
        if event["type"] == "text_delta":
            sent = re.findall(r"\d+\.\d+", event["text"])
            delays += [1000 * (time.monotonic() - float(at)) for at in sent]
    return delays


async def streams(program: Program, box: Box) -> Figures:
    daemon, release = await Daemon(program, box).start(), asyncio.Event()
    box.model.play(lambda _: Reply("done", pieces=PIECES, held=release))
    session, ids = await daemon.spawn(100)
    await until(lambda: len(box.model.log) == len(ids), "the subagents do not call the model")
    clients = [await daemon.connect() for _ in range(3)]
    for client in clients:
        await client.call("session.subscribe", session_id=session)
    await asyncio.sleep(0.5)  # a client gets no words until it has caught up with the journal
    began, cpu = time.monotonic(), cpu_of(daemon.pid)
    release.set()
    heard = await asyncio.gather(*(delays_of_words(one, len(ids)) for one in clients))
    share = (cpu_of(daemon.pid) - cpu) / (time.monotonic() - began)
    delays = [delay for of_client in heard for delay in of_client]
    return {
        "100 subagents streaming to three clients: daemon's CPU, % of a core": 100 * share,
        "The same: median delay of a word, ms": median(delays),
        "The same: 99th percentile, ms": quantiles(delays, n=100)[-1],
        "The same: words that a client saw only in the whole reply":
            len(clients) * len(ids) * PIECES - len(delays),
    }


def journal_bytes(box: Box) -> int:
    with contextlib.closing(sqlite3.connect(box.home / ".hermes/sessions/journal.db")) as journal:
        pages, free, size = (journal.execute(f"PRAGMA {name}").fetchone()[0]
                             for name in ("page_count", "freelist_count", "page_size"))
    return int((pages - free) * size)


async def journal(program: Program, box: Box) -> Figures:
    """The steps of `tokens`, in ten sessions."""
    def script(request: Request) -> Reply:
        step = len(request.results)
        return Reply(calls=[calls[step]]) if step < len(calls) else Reply("done")

    calls, sessions = calls_for(program, box), 10
    await ask(program, box, script)
    before = journal_bytes(box)
    for _ in range(sessions):
        await ask(program, box, script)
    log = box.model.of("parent")
    return {
        "Journal for a step that reads or greps, kB":
            (journal_bytes(box) - before) / sessions / len(calls) / 1000,
        "The same: what the model is sent of the step, kB":
            (log[-1].size - log[0].size) / len(calls) / 1000,
    }


WORKLOADS = {work.__name__: work for work in (contexts, streams, journal)}
