"""Runs a model's script, with a module `hermes_tools` whose functions call the daemon.

The daemon writes lines of JSON to stdin: first the script, then one result for each call.
Calls go to stdout among the script's own output, as lines that begin with a marker.
"""

import sys

# The current folder goes last, so that a project's token.py or json.py breaks no import here.
sys.path.sort(key=bool, reverse=True)

import json
import linecache
import os
import threading
import traceback
import types
from collections.abc import Callable
from typing import Any

POSITIONAL = {
    "terminal": "command timeout workdir",
    "read_file": "path offset limit",
    "write_file": "path content",
    "patch": "path old_string new_string replace_all",
    "search_files": "pattern target path file_glob limit offset output_mode context",
    "web_search": "query limit",
    "web_extract": "urls char_limit",
}
# A write below PIPE_BUF is never mixed with those of other threads and processes.
PIECE = 3000

results = os.fdopen(os.dup(0), "rb")
calls = os.dup(1)
os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
order = json.loads(results.readline())
turn = threading.Lock()


def tool(name: str) -> "Callable[..., Any]":
    def call(*values: Any, **arguments: Any) -> Any:
        names = POSITIONAL.get(name, "").split()
        if len(values) > len(names):
            raise TypeError(name + "() needs these arguments by name")
        arguments.update(zip(names, values))
        text = json.dumps([name, arguments], default=os.fspath)
        with turn:
            for at in range(0, len(text), PIECE):
                more = "+" if at + PIECE < len(text) else "."
                line = order["marker"] + text[at : at + PIECE] + more + "\n"
                os.write(calls, line.encode())
            result = results.readline()
        if not result:
            os._exit(1)
        return json.loads(result)

    return call


def main() -> None:
    module = types.ModuleType("hermes_tools")
    vars(module).update({name: tool(name) for name in order["tools"]})
    sys.modules[module.__name__] = module
    script = sys.modules["__main__"] = types.ModuleType("__main__")
    sys.path.sort(key=bool)
    code = order["code"]
    linecache.cache["<script>"] = (len(code), None, code.splitlines(True), "<script>")
    try:
        exec(compile(code, "<script>", "exec"), vars(script))  # noqa: S102
    except Exception as error:  # noqa: BLE001
        frames = error.__traceback__
        traceback.print_exception(type(error), error, frames.tb_next if frames else None)
        sys.exit(1)


main()
