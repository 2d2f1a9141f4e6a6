"""Work of the size that people give an agent, which every program can do."""

from __future__ import annotations

import asyncio
import os
from pathlib import Path

from box import Box, Failed
from model import Call, Reply, Request
from programs import Program
from repositories import repository, turns
from speed import Figures, ask, delegating

CONTEXT_BYTES = 400_000
# No program cuts a file of this size short.
PART_BYTES = 30_000
PIECES = 500

# Each row, and how many times lower than the best peer's our figure is meant to be.
ROWS: dict[str, float] = {
    "200 subagents with 400 kB each: peak memory, MiB": 1,
    "200 subagents with 400 kB each: CPU, s": 1,
    "100 subagents streaming for 10 s: CPU, s": 1,
    "100,000 files: the first turn, s": 1,
    "100,000 files: a later turn, s": 1,
}


def source_parts(program: Program, box: Box) -> list[Call]:
    """Calls that each read a different piece of Python's library."""
    library = sorted(Path(os.__file__).parent.glob("[a-z]*.py"))
    text = "".join(path.read_text(errors="replace") for path in library[:40])
    calls = []
    for number in range(2 * CONTEXT_BYTES // PART_BYTES):
        path = box.cwd / f"part{number}.txt"
        path.write_text(text[number * PART_BYTES:][:PART_BYTES])
        calls.append(program.read(path) or program.shell(f"cat {path.name}"))
    return calls


class LargeContexts:
    """Each child reads until its request is 400 kB. No child ends before all have got there."""

    def __init__(self, program: Program, box: Box, count: int) -> None:
        self.calls, self.count = source_parts(program, box), count
        self.full: set[str] = set()
        self.release = asyncio.Event()

    def __call__(self, request: Request) -> Reply:
        calls = self.calls[len(request.results):][:1]
        if calls and request.size < CONTEXT_BYTES:
            return Reply(calls=calls)
        if request.size >= CONTEXT_BYTES:
            self.full.add(request.agent)
        if len(self.full) == self.count:
            # The memory is sampled at least twice a second.
            asyncio.get_running_loop().call_later(1, self.release.set)
        return Reply("done", held=self.release)


async def large_contexts(program: Program, box: Box) -> Figures:
    names = [f"c{i}" for i in range(200)]
    children = LargeContexts(program, box, len(names))
    run = await ask(program, box, delegating(program, names, children), sample=True)
    if len(children.full) != len(names):
        raise Failed(f"{len(children.full)} of {len(names)} subagents filled their context")
    return {
        "200 subagents with 400 kB each: peak memory, MiB": run.peak_mib,
        "200 subagents with 400 kB each: CPU, s": run.cpu,
    }


async def streaming(program: Program, box: Box) -> Figures:
    names = [f"c{i}" for i in range(100)]
    script = delegating(program, names, lambda _: Reply("done", pieces=PIECES))
    run = await ask(program, box, script)
    if (answered := sum(any(r.answered for r in box.model.of(c)) for c in names)) != len(names):
        raise Failed(f"{answered} of {len(names)} subagents read their reply")
    return {"100 subagents streaming for 10 s: CPU, s": run.cpu}


async def large_repository(program: Program, box: Box) -> Figures:
    repository(box, 100_000)
    first, later = await turns(program, box)
    return {"100,000 files: the first turn, s": first, "100,000 files: a later turn, s": later}


WORKLOADS = {work.__name__: work for work in (large_contexts, streaming, large_repository)}
