"""Building the programs, and the namespaces that they are run in."""

import gc
import json
import os
import resource
import signal
import socket
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def build(*flags: str) -> str:
    """Makes a release build, and returns the path of `hermes`."""
    command = ["cargo", "build", "--release", "--message-format=json-render-diagnostics", *flags]
    built = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, check=False)
    if built.returncode:
        sys.exit(built.returncode)
    made = (json.loads(line).get("executable") or "" for line in built.stdout.splitlines())
    return next(path for path in made if path.endswith("/hermes"))


def isolate(hermes: str) -> None:
    """Runs this program again, as PID 1 of new PID and network namespaces."""
    user = ["--map-root-user"] if os.geteuid() else []
    unshare = ["unshare", *user, "--net", "--pid", "--kill-child", "--mount-proc"]
    os.execvp("unshare", [*unshare, sys.executable, *sys.argv, "--hermes", hermes])


def settle_in() -> None:
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        sys.exit("the benchmark needs namespaces of its own, so do not start it as PID 1")
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # PID 1 would ignore it
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, 16384), hard))
    gc.disable()  # its pauses would be put down to the program that is measured
