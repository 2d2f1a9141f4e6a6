"""The work that every program can do, each driven through its one-shot command."""

from __future__ import annotations

import json
from itertools import pairwise
from statistics import median

from box import Box, Failed, Run
from model import Call, Reply, Request, Script
from programs import Program

Figures = dict[str, float]

STEPS = 50
CHILD_STEPS = 5
THINK = 0.2  # seconds for each reply to a subagent
REPEAT = 9

# Each row, and how many times lower than the best peer's our figure is meant to be.
ROWS = {
    "Shell step, ms": 12,
    "Shell step that writes a file, ms": 12,
    "File-read step, ms": 25,
    "One-shot, daemon running, ms": 20,
    "One-shot, empty home, ms": 5,
    "100 subagents: wall, s": 12,
    "100 subagents: CPU, s": 12,
    "100 subagents: peak memory, MiB": 7,
    "100 subagents: start of a child, ms": 25,
    "30 subagents: peak memory, MiB": 6,
    "`config get`, ms": 5,
}


async def ask(program: Program, box: Box, script: Script, sample: bool = False) -> Run:
    box.model.play(script)
    run = await box.run([program.binary, *program.args("BENCH:parent")], sample=sample)
    if not box.model.of("parent"):
        raise Failed(f"no model request: {box.last_words()}")
    return run


def done(_: Request) -> Reply:
    return Reply("done")


async def empty_home(program: Program, box: Box) -> Figures:
    return {"One-shot, empty home, ms": 1000 * (await ask(program, box, done)).wall}


async def oneshot(program: Program, box: Box) -> Figures:
    _, *runs = [await ask(program, box, done) for _ in range(1 + REPEAT)]
    return {"One-shot, daemon running, ms": 1000 * median(run.wall for run in runs)}


async def config(program: Program, box: Box) -> Figures:
    _, *runs = [await box.run([program.binary, *program.config_get()]) for _ in range(1 + REPEAT)]
    return {"`config get`, ms": 1000 * median(run.wall for run in runs)}


def echo(agent: str, step: int) -> str:
    """A command whose output differs from its text, which proves that it ran."""
    return f"echo OUT-{agent}-$((100+{step}))"


async def step_gaps(program: Program, box: Box, calls: list[Call]) -> list[float]:
    """The milliseconds from each reply to the next request. Call N yields OUT-parent-(100+N)."""
    def script(request: Request) -> Reply:
        step = len(request.results)
        return Reply(calls=[calls[step]]) if step < len(calls) else Reply("done")

    await ask(program, box, script)
    log = box.model.of("parent")
    good = sum(f"OUT-parent-{100 + i}" in result for i, result in enumerate(log[-1].results))
    if good != len(calls):
        raise Failed(f"{good} of {len(calls)} tool results are right")
    return [1000 * (after.arrived - before.answered) for before, after in pairwise(log)]


def reads(program: Program, box: Box, count: int) -> list[Call]:
    """Of distinct files, since some programs cache. Empty if it has no tool for that."""
    files = [box.cwd / f"file{i}.txt" for i in range(count)]
    for i, path in enumerate(files):
        path.write_text(f"OUT-parent-{100 + i}\n")
    return [call for path in files if (call := program.read(path))]


async def steps(program: Program, box: Box) -> Figures:
    for _ in range(4):
        await ask(program, box, done)
    shells = [program.shell(echo("parent", i)) for i in range(STEPS)]
    figures = {"Shell step, ms": median(await step_gaps(program, box, shells))}
    writes = [program.shell(f"echo {i} >> written; {echo('parent', i)}") for i in range(STEPS)]
    figures["Shell step that writes a file, ms"] = median(await step_gaps(program, box, writes))
    if calls := reads(program, box, STEPS):
        figures["File-read step, ms"] = median(await step_gaps(program, box, calls))
    return figures


def delegating(program: Program, names: list[str], child: Script) -> Script:
    """A parent that delegates to all of `names` at once, and waits for them."""
    def script(request: Request) -> Reply:
        if request.agent != "parent":
            return child(request)
        if not request.results:
            return Reply(calls=program.delegate([f"BENCH:{c} run your steps" for c in names]))
        calls = program.collect(request) if len(request.results) < 4 * len(names) else []
        return Reply(calls=calls) if calls else Reply("done")

    return script


async def delegate(program: Program, box: Box, count: int) -> Run:
    """Each of `count` children runs a few commands."""
    names = [f"c{i}" for i in range(count)]

    def child(request: Request) -> Reply:
        name, step = request.agent, len(request.results)
        if step >= CHILD_STEPS:
            return Reply(f"FINISHED-{name}.", think=THINK)
        command = f"echo {step} >> {name}.steps; {echo(name, step)}"
        return Reply(calls=[program.shell(command)], think=THINK)

    def ran_each_step_once(name: str) -> bool:
        path = box.cwd / f"{name}.steps"
        return path.exists() and path.read_text().split() == [str(i) for i in range(CHILD_STEPS)]

    run = await ask(program, box, delegating(program, names, child), sample=True)
    heard = json.dumps(box.model.of("parent")[-1].history)
    good = sum(ran_each_step_once(name) and f"FINISHED-{name}." in heard for name in names)
    if good != count:
        raise Failed(f"{good} of {count} subagents did their work and were heard")
    return run


async def fan_out(program: Program, box: Box, count: int) -> Run:
    await ask(program, box, done)
    await box.clear()  # a daemon starts afresh, as the other programs do
    return await delegate(program, box, count)


async def thirty(program: Program, box: Box) -> Figures:
    return {"30 subagents: peak memory, MiB": (await fan_out(program, box, 30)).peak_mib}


async def hundred(program: Program, box: Box) -> Figures:
    run = await fan_out(program, box, 100)
    delegated = box.model.of("parent")[0].answered
    starts = [box.model.of(f"c{i}")[0].arrived - delegated for i in range(100)]
    return {
        "100 subagents: wall, s": run.wall,
        "100 subagents: CPU, s": run.cpu,
        "100 subagents: peak memory, MiB": run.peak_mib,
        "100 subagents: start of a child, ms": 1000 * median(starts),
    }


WORKLOADS = {work.__name__: work for work in (oneshot, empty_home, steps, hundred, thirty, config)}
