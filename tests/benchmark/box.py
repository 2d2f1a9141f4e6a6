"""A throw-away home with a scripted model, and what the kernel says of the processes in it."""

from __future__ import annotations

import asyncio
import contextlib
import ctypes
import os
import re
import resource
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from model import Model

LIBC = ctypes.CDLL(None)
KCMP = {"x86_64": 312, "aarch64": 272, "riscv64": 272}.get(os.uname().machine, -1)
KCMP_VM = 1


class Failed(Exception):
    """The program did not do the work, so there is nothing to measure."""


@dataclass
class Run:
    wall: float
    cpu: float
    peak_mib: float


class Box:
    """Only one is open at a time, so every other process of the PID namespace belongs to it."""

    def __init__(self, scratch: Path) -> None:
        self.model = Model()
        self.root = Path(tempfile.mkdtemp(dir=scratch))
        self.home, self.cwd, tmp = (self.root / name for name in ("home", "project", "tmp"))
        for folder in (self.home, self.cwd, tmp):
            folder.mkdir()
        self.output = self.root / "output.log"
        self.env = {
            "PATH": os.defpath, "HOME": str(self.home), "TMPDIR": str(tmp), "LANG": "C.UTF-8",
            "SHELL": "/bin/bash", "TERM": "xterm", "PYTHONDONTWRITEBYTECODE": "1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }

    async def __aenter__(self) -> Self:
        await self.model.start()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.clear()
        self.model.server.close()
        self.model.hang_up()
        shutil.rmtree(self.root, ignore_errors=True)

    def write(self, name: str, text: str) -> None:
        (self.home / name).parent.mkdir(parents=True, exist_ok=True)
        (self.home / name).write_text(text)

    async def clear(self) -> None:
        def gone() -> bool:
            for pid in (pids := living()):
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            return not pids

        await until(gone, "processes outlive SIGKILL")

    def spawn(self, argv: list[str]) -> subprocess.Popen[bytes]:
        with self.output.open("ab") as log:
            return subprocess.Popen(argv, stdin=subprocess.DEVNULL, stdout=log, stderr=log,
                                    cwd=self.cwd, env=self.env, start_new_session=True)

    async def run(self, argv: list[str], limit: float = 180, sample: bool = False) -> Run:
        """Runs one command to its end. Sampling memory disturbs timing, so it is optional."""
        loop, exited, peak = asyncio.get_running_loop(), asyncio.Event(), 0.0

        async def sampler() -> None:
            nonlocal peak
            while sample:
                start = time.monotonic()
                peak = max(peak, await asyncio.to_thread(total_mib))
                await asyncio.sleep(min(0.5, max(0.1, 10 * (time.monotonic() - start))))

        cpu, began = cpu_seconds(), time.monotonic()
        child = self.spawn(argv)
        pidfd, sampling = os.pidfd_open(child.pid), asyncio.create_task(sampler())
        loop.add_reader(pidfd, exited.set)
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(exited.wait(), limit)
        wall, code = time.monotonic() - began, child.poll()
        loop.remove_reader(pidfd)
        os.close(pidfd)
        sampling.cancel()
        if code != 0:
            raise Failed("timed out" if code is None else f"exit {code}: {self.last_words()}")
        return Run(wall, cpu_seconds() - cpu, peak)

    def last_words(self) -> str:
        return " ".join(self.output.read_text(errors="replace")[-300:].split())


async def until(done: Callable[[], object], failure: str, seconds: float = 180) -> None:
    deadline = time.monotonic() + seconds
    while not done():
        if time.monotonic() > deadline:
            raise Failed(failure)
        await asyncio.sleep(0.02)


def proc(pid: int, name: str) -> str:
    try:
        return Path(f"/proc/{pid}/{name}").read_text("latin-1")
    except OSError:
        return ""


def stat(pid: int) -> list[str]:
    """The fields of /proc/PID/stat from the state on; none if the process is gone."""
    return proc(pid, "stat").rpartition(")")[2].split()


def others() -> list[int]:
    if os.getpid() != 1:
        raise RuntimeError("the benchmark must have a PID namespace of its own")
    return [int(name) for name in os.listdir("/proc") if name.isdigit() and name != "1"]


def living() -> list[int]:
    return list(filter(is_alive, others()))


def is_alive(pid: int) -> bool:
    """A process shows as a zombie before its other threads have gone and its sockets are closed."""
    fields = stat(pid)
    return bool(fields) and (fields[0] != "Z" or int(fields[17]) > 1)


def mib(pid: int, field: str = "Pss") -> float:
    found = re.search(rf"^{field}: +(\d+)", proc(pid, "smaps_rollup"), re.MULTILINE)
    return int(found[1]) / 1024 if found else 0.0


def total_mib() -> float:
    """Between `vfork` and `exec` a child is in its parent's memory, which must count only once."""
    def borrows_memory(pid: int) -> bool:
        parent = stat(pid)[1:2]
        return bool(parent) and LIBC.syscall(KCMP, pid, int(parent[0]), KCMP_VM, 0, 0) == 0

    return sum(mib(pid) for pid in living() if not borrows_memory(pid))


def cpu_of(pid: int) -> float:
    return time.clock_gettime(~pid << 3 | 2)  # the clock that clock_getcpuclockid(pid) names


def cpu_seconds() -> float:
    """What all but the benchmark itself have used: reaped, running, detached or zombie."""
    reaped = resource.getrusage(resource.RUSAGE_CHILDREN)
    total = reaped.ru_utime + reaped.ru_stime
    for pid in others():
        with contextlib.suppress(OSError):
            total += cpu_of(pid) + sum(map(int, stat(pid)[13:15])) / os.sysconf("SC_CLK_TCK")
    return total
