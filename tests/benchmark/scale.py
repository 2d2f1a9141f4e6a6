"""Loads that only a daemon can take, driven through its socket."""

from __future__ import annotations

import asyncio
import os
import re
import time
from statistics import median

import chat
import daemon_costs
import top
from box import Box, Failed, cpu_of, mib, proc, until
from hermesd import Daemon
from model import Call, Reply, Request
from programs import Program
from speed import Figures, ask, done, echo, reads, step_gaps

# Each row, and the most that its figure is meant to be.
ROWS: dict[str, float | None] = {
    "1,000 subagents in a model call: daemon, MiB": 100,
    "`subagent.steer` among them, ms": 3,
    "`session.stop` of them all, ms": 500,
    "`subagent.stop` of a running command, ms": 20,
    "10,000 subagents: model calls in flight": None,
    "10,000 subagents: daemon's peak, MiB": 600,
    "10,000 subagents: from spawn until all have finished, s": None,
    "2,000 subagents within 1,024 descriptors: until all have finished, s": None,
    "Restart: events in the journal": None,
    "Restart with 1,000 unfinished subagents: first answer, ms": 100,
    "Restart: all are back in a model call, ms": 2000,
    "2,000 steps: a step among the first 100, ms": None,
    "2,000 steps: a step among the last 100, ms": None,
    "2,000 steps: the last over the first": 2,
    **daemon_costs.ROWS,
    "1,000 ended sessions: daemon's heap, MiB": None,
    "10,000 ended sessions: daemon's heap, MiB": None,
    "Idle: daemon, MiB": 25,
    "Idle: wake-ups in a minute": 0,
    "Idle: CPU in a minute, ms": 0,
    **top.ROWS,
    **chat.KEY_ROWS,
    **chat.PATH_ROWS,
}


async def in_flight(box: Box, count: int) -> None:
    await until(lambda: len(box.model.log) >= count, f"fewer than {count} agents called the model")


async def expect(daemon: Daemon, session: str, status: str, count: int) -> None:
    if (found := await daemon.ended_as(session, status)) != count:
        raise Failed(f"{found} of {count} subagents ended as {status}")


async def thousand(program: Program, box: Box) -> Figures:
    daemon, never = await Daemon(program, box).start(), asyncio.Event()
    box.model.play(lambda _: Reply(held=never))
    session, ids = await daemon.spawn(1000)
    await in_flight(box, 1000)
    memory = mib(daemon.pid)
    steers = [await daemon.timed("subagent.steer", subagent_id=one, message="Look again.")
              for one in ids[::5]]
    stop = await daemon.timed("session.stop", session_id=session)
    await expect(daemon, session, "interrupted", 1000)
    return {
        "1,000 subagents in a model call: daemon, MiB": memory,
        "`subagent.steer` among them, ms": median(steers),
        "`session.stop` of them all, ms": stop,
    }


async def stop(program: Program, box: Box) -> Figures:
    daemon, file, stops = await Daemon(program, box).start(), box.cwd / "pid", []
    box.model.play(lambda _: Reply(calls=[program.shell("sleep 600 & echo $! > pid; wait")]))
    for _ in range(21):
        file.write_text("")
        [subagent] = (await daemon.spawn(1))[1]
        await until(file.read_text, "the command never ran")
        stops.append(await daemon.timed("subagent.stop", subagent_id=subagent))
        if proc(int(file.read_text()), "cmdline"):
            raise Failed("a command outlived its stop")
    return {"`subagent.stop` of a running command, ms": median(stops)}


async def ten_thousand(program: Program, box: Box) -> Figures:
    """The model answers none until no more arrive. Each then reads a file, and ends."""
    daemon, release = await Daemon(program, box).start(), asyncio.Event()
    calls = reads(program, box, 1)
    box.model.play(lambda r: Reply("done") if r.results else Reply(calls=calls, held=release))
    began, arrived = time.monotonic(), 0
    session, _ = await daemon.spawn(10_000)
    await in_flight(box, 1)
    while arrived < (arrived := len(box.model.log)) < 10_000:
        await asyncio.sleep(2)
    release.set()
    await daemon.quiet()
    wall = time.monotonic() - began
    await expect(daemon, session, "completed", 10_000)
    peak = re.findall(r"VmHWM:\s+(\d+)", proc(daemon.pid, "status"))
    return {
        "10,000 subagents: model calls in flight": arrived,
        "10,000 subagents: daemon's peak, MiB": int(peak[0]) / 1024,
        "10,000 subagents: from spawn until all have finished, s": wall,
    }


async def few_descriptors(program: Program, box: Box) -> Figures:
    """Neither their model calls nor their commands fit at once, and none of them may fail."""
    def script(request: Request) -> Reply:
        command = program.shell(f"sleep 0.2; {echo(request.agent, 0)}")
        return Reply("done", think=1) if request.results else Reply(calls=[command], think=1)

    daemon = await Daemon(program, box, hard_limit=1024).start()
    box.model.play(script)
    began = time.monotonic()
    session, _ = await daemon.spawn(2000)
    await daemon.quiet()
    wall = time.monotonic() - began
    await expect(daemon, session, "completed", 2000)
    ran = sum(f"OUT-{name}-100" in "".join(log[-1].results) for name, log in box.model.log.items())
    if ran != 2000:
        raise Failed(f"{ran} of 2000 commands ran")
    return {"2,000 subagents within 1,024 descriptors: until all have finished, s": wall}


async def fill_journal(daemon: Daemon, calls: list[Call], events: int) -> int:
    """With real work, in sessions that end: each call of a tool is two events."""
    def script(request: Request) -> Reply:
        batch = calls[len(request.results):][:8]
        return Reply(calls=batch) if batch else Reply("done")

    daemon.box.model.play(script)
    written = 0
    while written < events:
        session, _ = await daemon.spawn(500)
        await daemon.quiet()
        written += (await daemon.call("session.get", session_id=session))["last_seq"]
    return written


async def restart(program: Program, box: Box) -> Figures:
    daemon, never = await Daemon(program, box).start(), asyncio.Event()
    calls = reads(program, box, 80)  # an agent that repeats a call is taken to be in a loop
    events = await fill_journal(daemon, calls, 1_000_000)

    def script(request: Request) -> Reply:
        step = len(request.results)
        return Reply(held=never) if step == 10 else Reply(calls=[calls[step]])

    def held() -> int:
        return sum(len(log[-1].results) == 10 for log in box.model.log.values())

    box.model.play(script)
    await daemon.spawn(1000)
    answers, returns = [], []
    for _ in range(3):
        await until(lambda: held() == 1000, "the subagents did not get ten steps in")
        await box.clear()
        box.model.play(script)
        began = time.monotonic()
        await daemon.start()
        answers.append(time.monotonic() - began)
        await in_flight(box, 1000)
        returns.append(max(log[0].arrived for log in box.model.log.values()) - began)
    return {
        "Restart: events in the journal": events,
        "Restart with 1,000 unfinished subagents: first answer, ms": 1000 * median(answers),
        "Restart: all are back in a model call, ms": 1000 * median(returns),
    }


async def long_conversation(program: Program, box: Box) -> Figures:
    await Daemon(program, box).start()
    gaps = await step_gaps(program, box, reads(program, box, 2000))
    first, last = median(gaps[:100]), median(gaps[-100:])
    return {
        "2,000 steps: a step among the first 100, ms": first,
        "2,000 steps: a step among the last 100, ms": last,
        "2,000 steps: the last over the first": last / first,
    }


async def ended_sessions(program: Program, box: Box) -> Figures:
    daemon = await Daemon(program, box).start()
    box.model.play(done)

    async def converse(sessions: int) -> None:
        connection = await daemon.connect()
        for _ in range(sessions):
            made = await connection.call("session.create", cwd=str(box.cwd), env=box.env)
            await connection.call("session.prompt", session_id=made["session_id"], text="BENCH:one")
        connection.writer.close()

    figures, total = {}, 0
    for more in (1000, 9000):
        await asyncio.gather(*(converse(more // 10) for _ in range(10)))
        await daemon.quiet()
        total += more
        if len(box.model.of("one")) != total:
            raise Failed(f"{len(box.model.of('one'))} model calls for {total} sessions")
        await asyncio.sleep(15)  # spare threads leave
        figures[f"{total:,} ended sessions: daemon's heap, MiB"] = mib(daemon.pid, "Pss_Anon")
    return figures


async def idle(program: Program, box: Box) -> Figures:
    """After a turn with a command in it, and once the timer of kept connections (90 s) has run."""
    def switches() -> dict[str, int]:
        def of(thread: str) -> int:
            status = proc(daemon.pid, f"task/{thread}/status")
            return sum(map(int, re.findall(r"ctxt_switches:\s+(\d+)", status)))

        return {thread: of(thread) for thread in os.listdir(f"/proc/{daemon.pid}/task")}

    daemon, call = await Daemon(program, box).start(), program.shell("true")
    await ask(program, box, lambda r: Reply("done") if r.results else Reply(calls=[call]))
    box.model.hang_up()
    await asyncio.sleep(95)
    before, cpu = switches(), cpu_of(daemon.pid)
    await asyncio.sleep(60)
    return {
        "Idle: daemon, MiB": mib(daemon.pid),
        "Idle: wake-ups in a minute": sum(n - before.get(t, 0) for t, n in switches().items()),
        "Idle: CPU in a minute, ms": 1000 * (cpu_of(daemon.pid) - cpu),
    }


WORKLOADS = {
    work.__name__: work
    for work in (thousand, stop, ten_thousand, few_descriptors, restart, long_conversation,
                 ended_sessions, idle, top.top, chat.keys, chat.paths)
} | daemon_costs.WORKLOADS
