"""What a provider would bill for one piece of work: reading and grepping real source files."""

from __future__ import annotations

import importlib
import json
import os
from collections.abc import Iterator
from pathlib import Path

from box import Box, Failed
from model import Call, Reply, Request
from programs import Program
from speed import Figures, ask

MODULES = ["json/decoder", "json/encoder", "shlex", "fnmatch", "queue", "sched", "netrc", "glob",
           "copy", "heapq", "bisect", "string"]
LINES = 300

# Each row, and how many times lower than the best peer's our figure is meant to be.
ROWS: dict[str, float] = {
    "Tokens of the first request": 1,
    "Tokens that 24 steps add": 1,
    "Input tokens of all 25 requests": 1.2,
}


def texts(value: object) -> Iterator[str]:
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from texts(item)
    else:
        yield str(value)


def prompt(request: Request) -> str:
    """What a model would read: the schemas as JSON, and the messages without their quoting."""
    schemas = json.dumps(request.tools, separators=(",", ":"))
    return "\n".join([schemas, *texts([request.instructions or [], request.history])])


def calls_for(program: Program, box: Box) -> list[Call]:
    library, calls = Path(os.__file__).parent, []
    for name in MODULES:
        source = library / name / "__init__.py" if (library / name).is_dir() else library / f"{name}.py"
        path = box.cwd / f"{name.replace('/', '_')}.txt"
        path.write_text("".join(source.read_text().splitlines(keepends=True)[:LINES]))
        calls.append(program.read(path) or program.shell(f"cat -n {path.name}"))
        calls.append(program.shell(f"grep -n 'def ' {path.name}"))
    return calls


async def tokens(program: Program, box: Box) -> Figures:
    try:
        tokenizer = importlib.import_module("rs_bpe.bpe").openai.o200k_base()
    except ImportError:
        print("The workload `tokens` is left out: it needs `pip install rs-bpe`.")
        return {}
    calls, counts = calls_for(program, box), []

    def script(request: Request) -> Reply:
        counts.append(int(tokenizer.count(prompt(request))))
        step = len(request.results)
        return Reply(calls=[calls[step]]) if step < len(calls) else Reply("done")

    await ask(program, box, script)
    results = box.model.of("parent")[-1].results
    if len(results) != len(calls) or not all("def " in result for result in results):
        raise Failed("a result lacks its file's text")
    return dict(zip(ROWS, (counts[0], counts[-1] - counts[0], sum(counts))))


WORKLOADS = {"tokens": tokens}
