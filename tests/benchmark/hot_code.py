"""Rewrites packaging/link/*.ld, the lists of the functions that ordinary work runs.

    python3 tests/benchmark/hot_code.py

It runs the benchmark's work under callgrind (valgrind 3.20 or later). The linker puts the listed
functions side by side, so that the rest of each program is never mapped. A list that is out of date
costs some memory and nothing else.

A list has three parts, and a function goes with the first line that fits it:
1. Of a generic with much code that did not run, the instances that did. Only a hash tells them
   apart, which changes with the compiler, the version and the dependencies.
2. The other functions that ran, by name, and those that the compiler took for rare.
3. The generics of part 1 by name, for a build whose hashes differ.
"""

from __future__ import annotations

import argparse
import asyncio
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path

sys.dont_write_bytecode = True

import speed
from box import Box, living, until
from harness import ROOT, build, isolate, settle_in
from programs import Hermes

PROGRAMS = ("hermes", "hermesd")
HEAD = "/* Made by tests/benchmark/hot_code.py. */\nSECTIONS { .text.hot : {\n"
TAIL = "} } INSERT BEFORE .text;\n"
# The bytes of code that did not run which may be taken in to make a list one line shorter.
WASTE = 400


@dataclass
class Function:
    """With all its instances."""

    name: str
    size: int = 0
    waste: int = 0
    ran: list[str] = field(default_factory=list)

    def is_mixed(self) -> bool:
        return bool(self.ran) and self.waste > WASTE * len(self.ran)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__,
                                     formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--hermes", metavar="BIN", type=os.path.abspath,
                        help="a release build with its symbols; by default one is made")
    hermes = parser.parse_args().hermes
    valgrind = shutil.which("valgrind") or sys.exit("this needs valgrind; install it")
    if os.getpid() != 1:
        isolate(hermes or build("--config", "profile.release.package.hermes.strip=false"))
    settle_in()
    with tempfile.TemporaryDirectory() as folder:
        scratch, binaries = Path(folder), Path(hermes).parent
        for name in PROGRAMS:
            output = f"--callgrind-out-file={scratch}/{name}.%p"
            flags = ["--tool=callgrind", "--demangle=no", output]
            command = shlex.join([valgrind, "-q", *flags, str(binaries / name)])
            (scratch / name).write_text(f'#!/bin/sh\nexec {command} "$@"\n')
            (scratch / name).chmod(0o755)
        asyncio.run(work(scratch))
        for name in PROGRAMS:
            ran = {function for file in scratch.glob(f"{name}.*") for function in called(file)}
            (ROOT / f"packaging/link/{name}.ld").write_text(script(defined(binaries / name, ran)))


async def work(scratch: Path) -> None:
    program = Hermes("hermes", str(scratch / "hermes"))
    async with Box(scratch) as box:
        program.configure(box)
        box.spawn([str(scratch / "hermesd")])
        await until((box.home / ".hermes/run/hermesd.sock").exists, "the daemon does not start")
        await speed.steps(program, box)
        await speed.delegate(program, box, 10)
        for command in (program.config_get(), ["list"], ["daemon", "stop"]):
            await box.run([program.binary, *command])
        await until(lambda: not living(), "the daemon does not stop")


def called(profile: Path) -> list[str]:
    return re.findall(r"^c?fn=\(\d+\) ([^\s']+)", profile.read_text(), re.MULTILINE)


def defined(binary: Path, ran: set[str]) -> list[Function]:
    listing = subprocess.run(["nm", "-S", binary], capture_output=True, text=True, check=True)
    functions: dict[str, Function] = {}
    for size, symbol in re.findall(r"^\w+ (\w+) [tT] (\S+)$", listing.stdout, re.MULTILINE):
        name = re.sub(r"(?<=17h)[0-9a-f]{16}E.*|(?<=^_R).*|\.(llvm|constprop|isra|part)\.\d.*", "",
                      symbol)
        function = functions.setdefault(name, Function(name))
        function.size += int(size, 16)
        if symbol in ran:
            function.ran.append(re.sub(r"\.llvm\.\d+$", "", symbol))
        else:
            function.waste += int(size, 16)
    return sorted(functions.values(), key=lambda function: function.name)


def script(functions: list[Function]) -> str:
    mixed = [function for function in functions if function.is_mixed()]
    instances = {f"{symbol[:12]}*{symbol[-9:]}" for function in mixed for symbol in function.ran}
    plain = [Function(one.name, one.size) if one.is_mixed() else one for one in functions]
    parts = [sorted(instances), [*starts(plain, ""), "unlikely."], [one.name for one in mixed]]
    lists = ("".join(f".text.{pattern}*\n" for pattern in part) for part in parts)
    return HEAD + "".join(f"*(\n{lines})\n" for lines in lists) + TAIL


def starts(functions: list[Function], start: str) -> Iterator[str]:
    """A few beginnings of names, which take in all that ran and little else."""
    hot = [function for function in functions if function.ran]
    if not hot:
        return
    waste = sum(function.size for function in functions if not function.ran)
    if waste <= WASTE * len(hot) or hot[0].name == start:
        yield start
        return
    for longer, group in groupby(functions, lambda function: function.name[:len(start) + 1]):
        yield from starts(list(group), longer)


if __name__ == "__main__":
    main()
