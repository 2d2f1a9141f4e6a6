"""Measures Hermes against a scripted model, and prints the tables of docs/performance.md.

    python3 tests/benchmark
    python3 tests/benchmark --only steps,thousand
    python3 tests/benchmark --only speed --python-hermes BIN --codex BIN --opencode BIN

It runs in PID and network namespaces of its own, so nothing leaves the machine or outlives the run.
It needs Python 3.11, `git`, `ip`, `prlimit` and `unshare`, and for `tokens` the package `rs-bpe`.
It exits with 1 if Hermes failed at some work;
a missed goal is only marked.
"""

from __future__ import annotations

import argparse
import asyncio
import gc
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from statistics import median

sys.dont_write_bytecode = True

import real_size
import repositories
import scale
import speed
import tokens
from box import Box, Failed
from harness import build, isolate, settle_in
from programs import Codex, Hermes, Opencode, Program
from speed import Figures

PEERS = {"python-hermes": Hermes, "codex": Codex, "opencode": Opencode}
WORKLOADS = (speed.WORKLOADS | tokens.WORKLOADS | real_size.WORKLOADS | scale.WORKLOADS
             | repositories.WORKLOADS)
GROUPS = {"speed": list(speed.WORKLOADS), "cost": list(tokens.WORKLOADS),
          "size": list(real_size.WORKLOADS),
          "scale": list(scale.WORKLOADS), "repositories": list(repositories.WORKLOADS)}


def main() -> None:
    options = parse_options()
    if os.getpid() != 1:
        isolate(options.hermes or build())
    settle_in()
    peers = [kind(name, binary) for name, kind in PEERS.items()
             if (binary := getattr(options, name.replace("-", "_")))]
    with tempfile.TemporaryDirectory(prefix="bench-", dir=options.scratch) as scratch:
        folder = Path(scratch).resolve()
        ours = Hermes("hermes", install(Path(options.hermes), folder))
        bench = Bench(folder, options.only, options.rounds)
        sys.exit(0 if asyncio.run(bench.run([ours, *peers])) else 1)


def install(hermes: Path, folder: Path) -> str:
    """A copy shares its pages with no daemon that runs outside, which would lower its PSS."""
    shutil.copy(hermes.with_name("hermesd"), folder)
    return str(shutil.copy(hermes, folder / "hermes"))


def parse_options() -> argparse.Namespace:
    def program(path: str) -> str:
        if not (os.path.isfile(path) and os.access(path, os.X_OK)):
            raise argparse.ArgumentTypeError(f"{path} is not a program")
        return os.path.abspath(path)

    def workloads(text: str) -> list[str]:
        names = [name for word in text.split(",") for name in GROUPS.get(word, [word])]
        if unknown := [name for name in names if name not in WORKLOADS]:
            raise argparse.ArgumentTypeError(f"there is no workload `{unknown[0]}`; see --help")
        return names

    parser = argparse.ArgumentParser(prog="benchmark", description=__doc__,
                                     formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("--hermes", type=program, metavar="BIN",
        help="with hermesd beside it; by default a release build is made")
    for name in PEERS:
        add(f"--{name}", type=program, metavar="BIN", help="a peer to compare with")
    add("--only", type=workloads, default=list(WORKLOADS), metavar="NAMES",
        help="; ".join(f"{group}, which is {', '.join(names)}" for group, names in GROUPS.items()))
    add("--rounds", type=int, choices=range(1, 100), default=3, metavar="N",
        help="each figure of speed is the median of this many rounds (3)")
    add("--scratch", default="/var/tmp", metavar="DIR",
        help="where the homes go (/var/tmp); on tmpfs a commit would cost nothing")
    return parser.parse_args()


class Bench:
    def __init__(self, scratch: Path, only: list[str], rounds: int) -> None:
        self.scratch, self.only, self.rounds = scratch, only, rounds
        self.failures: list[tuple[Program, str]] = []

    async def run(self, programs: list[Program]) -> bool:
        load = os.getloadavg()[0]
        titles = [await self.title(one) for one in programs]
        for group, goals in (("speed", speed.ROWS), ("cost", tokens.ROWS), ("size", real_size.ROWS)):
            print_comparison(dict(zip(titles, [await self.measure(one, group) for one in programs])), goals)
        print_scale(await self.measure(programs[0], "scale"), scale.ROWS)
        print_scale(await self.measure(programs[0], "repositories"), repositories.ROWS)
        for program, failure in self.failures:
            print(f"{program.name} failed at {failure}")
        print(f"{os.cpu_count()} cores, Linux {os.uname().release}; load {load:.1f} at the start.")
        return all(program is not programs[0] for program, _ in self.failures)

    async def title(self, program: Program) -> str:
        async with Box(self.scratch) as box:
            await box.run([program.binary, "--version"])
            version = re.search(r"\d+\.\d+\.\d+", box.output.read_text())
        return f"{program.name} {version[0]}" if version else program.name

    async def measure(self, program: Program, group: str) -> Figures:
        samples: dict[str, list[float]] = {}
        for name in (name for name in GROUPS[group] if name in self.only):
            try:
                for _ in range(self.rounds if group == "speed" else 1):
                    figures = await self.once(program, name)
                    shown = ", ".join(map(show, figures.values()))
                    print(f"{program.name} {name}: {shown}", file=sys.stderr)
                    for row, figure in figures.items():
                        samples.setdefault(row, []).append(figure)
            except (Failed, ConnectionError) as failure:
                self.failures.append((program, f"{name}: {failure}"))
        return {row: median(figures) for row, figures in samples.items()}

    async def once(self, program: Program, workload: str) -> Figures:
        gc.collect()
        async with Box(self.scratch) as box:
            program.configure(box)
            return await WORKLOADS[workload](program, box)


def print_comparison(columns: dict[str, Figures], goals: Mapping[str, float]) -> None:
    ours, *peers = columns.values()
    rows = []
    for row, goal in goals.items():
        if any(row in column for column in columns.values()):
            cells = [row, *(show(column.get(row)) for column in columns.values())]
            if theirs := [peer[row] for peer in peers if row in peer and row in ours]:
                ratio = min(theirs) / ours[row]
                cells += [f"{ratio:.{2 if ratio < 2 else 1}f}×", f"{goal}×{'' if ratio >= goal else ', missed'}"]
            rows.append(cells)
    print_table(["Work", *columns, *(["Against the best", "Goal"] if peers else [])], rows)


def print_scale(figures: Figures, goals: dict[str, float | None]) -> None:
    def verdict(figure: float, goal: float | None) -> str:
        return "" if goal is None else f"{goal:,}{'' if figure <= goal else ', missed'}"

    rows = [[row, show(figures[row]), verdict(figures[row], goal)]
            for row, goal in goals.items() if row in figures]
    print_table(["Load", "Figure", "Goal, at most"], rows)


def print_table(head: list[str], rows: list[list[str]]) -> None:
    if rows:
        lines = [f"| {' | '.join(cells)} |" for cells in (head, *rows)]
        print(lines[0], "|---" * len(head) + "|", *lines[1:], "", sep="\n", flush=True)


def show(figure: float | None) -> str:
    if figure is None:
        return "-"
    return f"{figure:,.0f}" if figure >= 100 else f"{figure:.3g}"


if __name__ == "__main__":
    main()
