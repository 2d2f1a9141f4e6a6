"""What snapshots and worktrees cost in large projects."""

from __future__ import annotations

import os
import subprocess
import time
from itertools import pairwise
from statistics import median

from box import Box, Failed, until
from hermesd import Daemon
from model import Reply, Request
from programs import Program
from speed import Figures, ask

REPEAT = 5
# Each pair leaves 200,000 files to delete.
WORKTREE_PAIRS = 3

# Each row, and the most that its figure is meant to be.
ROWS: dict[str, float | None] = {
    "100,000 files: `git worktree add`, s": None,
    "100,000 files: the first worktree over that": None,
    "100,000 files: a later worktree over that": 1.2,
    "550 MiB untracked: the first turn, s": None,
    "550 MiB untracked: a later turn, s": 0.3,
    "15,000 new files: longest pause of a sibling in a worktree, s": 0.2,
    "15,000 new files: longest pause of one that writes in the same folder, s": 0.2,
}


def git(box: Box, *arguments: str, feed: bytes = b"") -> None:
    subprocess.run(["git", *arguments], cwd=box.cwd, env=box.env, input=feed, check=True)


def repository(box: Box, files: int) -> None:
    git(box, "init", "-qb", "unborn")
    entries = (b"M 100644 inline d%d/f%d\ndata 7\n%06d\n\n" % (i // 200, i, i) for i in range(files))
    commit = b"commit refs/heads/main\ncommitter Bench <bench@example.com> 1 +0000\ndata 0\n"
    git(box, "fast-import", "--quiet", feed=commit + b"".join(entries))
    git(box, "checkout", "-q", "main")
    # Git reads again each file that is no older than its index.
    time.sleep(1.1)
    git(box, "status", "--short")


async def turns(program: Program, box: Box) -> tuple[float, float]:
    """The seconds of the first one-shot that changes a line, and of the later ones."""
    def script(request: Request) -> Reply:
        return Reply("done") if request.results else Reply(calls=[program.shell("echo x >>d0/f0")])

    first, *later = [(await ask(program, box, script)).wall for _ in range(1 + REPEAT)]
    if (box.cwd / "d0/f0").read_text().count("x\n") != 1 + REPEAT:
        raise Failed("a command did not run exactly once")
    return first, median(later)


async def many_files(program: Program, box: Box) -> Figures:
    repository(box, 100_000)
    await turns(program, box)
    box.model.play(lambda _: Reply(calls=[program.shell("sleep 600")]))
    theirs, ours = [], []
    for number in range(WORKTREE_PAIRS):
        os.sync()
        add = ["git", "worktree", "add", "-q", f"../linked{number}"]
        theirs.append((await box.run(add)).wall)
        os.sync()
        began, agent = time.monotonic(), f"w{number}"
        await box.run([program.binary, "spawn", "--worktree", f"BENCH:{agent}"])
        await until(lambda agent=agent: box.model.of(agent), "the worktree is not made")
        ours.append(box.model.of(agent)[0].arrived - began)
    return {
        "100,000 files: `git worktree add`, s": median(theirs),
        "100,000 files: the first worktree over that": ours[0] / median(theirs),
        "100,000 files: a later worktree over that": median(ours[1:]) / median(theirs),
    }


async def untracked(program: Program, box: Box) -> Figures:
    repository(box, 1)
    for number in range(11):
        (box.cwd / f"data{number}").write_bytes(os.urandom(50 << 20))
    first, later = await turns(program, box)
    return {
        "550 MiB untracked: the first turn, s": first,
        "550 MiB untracked: a later turn, s": later,
    }


async def new_files(program: Program, box: Box) -> Figures:
    """A pause is the time from a reply to the next request, for a command that writes one line."""
    def script(request: Request) -> Reply:
        if request.agent != "maker":
            return Reply(calls=[program.shell(f"echo {len(request.results)} >log")], think=0.1)
        make = "mkdir new; cd new; for i in $(seq 15000); do echo $i >$i; done"
        return Reply("done") if request.results else Reply(calls=[program.shell(make)])

    repository(box, 1)
    daemon = await Daemon(program, box).start()
    box.model.play(script)
    session = (await daemon.call("session.create", cwd=str(box.cwd), env=box.env))["session_id"]
    siblings = [{"goal": "BENCH:apart", "worktree": True}, {"goal": "BENCH:beside"}]
    await daemon.call("subagent.spawn", session_id=session,
                      tasks=[task | {"max_iterations": 1000} for task in siblings])
    await until(lambda: len(box.model.of("apart")) > 2, "the siblings do not work")
    await box.run([program.binary, "spawn", "--wait", "--session", session, "BENCH:maker"])
    steps = len(box.model.of("beside"))
    await until(lambda: len(box.model.of("beside")) > steps + 3, "the siblings do not go on")
    apart, beside = (max(b.arrived - a.answered for a, b in pairwise(box.model.of(name)))
                     for name in ("apart", "beside"))
    return {
        "15,000 new files: longest pause of a sibling in a worktree, s": apart,
        "15,000 new files: longest pause of one that writes in the same folder, s": beside,
    }


WORKLOADS = {work.__name__: work for work in (many_files, untracked, new_files)}
