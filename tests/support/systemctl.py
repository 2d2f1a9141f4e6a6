#!/usr/bin/env python3
"""Stands in for `systemctl --user`. It runs services from their unit files, each with only the
environment that the file gives it. It has no sockets, and restarts nothing by itself."""

import contextlib
import os
import shlex
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

STATE = Path(__file__).parent
UNITS = Path.home() / ".config/systemd/user"


def settings(unit: str, key: str) -> list[list[str]]:
    lines = (UNITS / unit).read_text().splitlines()
    values = [line.partition("=")[2] for line in lines if line.startswith(f"{key}=")]
    return [shlex.split(value.replace("%%", "%").replace("$$", "$")) for value in values]


def main_pid(unit: str) -> int:
    with contextlib.suppress(OSError):
        pid = int((STATE / unit).read_text())
        status = Path(f"/proc/{pid}/status").read_text()
        if "State:\tZ" not in status or "Threads:\t1\n" not in status:
            return pid
    return 0


def stop(unit: str) -> None:
    if pid := main_pid(unit):
        os.kill(pid, signal.SIGTERM)
    while main_pid(unit):
        time.sleep(0.01)


def start(unit: str) -> None:
    if main_pid(unit):
        return
    address = f"hermes-test-{os.getpid()}-{time.time_ns()}"
    notices = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
    notices.bind(f"\0{address}")
    notices.settimeout(0.05)
    env = {"HOME": str(Path.home()), "NOTIFY_SOCKET": f"@{address}", "INVOCATION_ID": address}
    env.update(words[0].split("=", 1) for words in settings(unit, "Environment"))
    null = subprocess.DEVNULL
    service = subprocess.Popen(
        settings(unit, "ExecStart")[0], env=env, cwd="/", stdin=null, stdout=null, stderr=null
    )
    (STATE / unit).write_text(str(service.pid))
    while settings(unit, "Type") == [["notify"]]:
        with contextlib.suppress(TimeoutError):
            if b"READY=1" in notices.recv(4096):
                return
        if service.poll() is not None:
            sys.exit(f"Job for {unit} failed.")


def carry_out(verb: str, *words: str) -> None:
    if "--property=UnitPath" in words:
        print(UNITS, "/usr/lib/systemd/user")
    for unit in (word for word in words if word.endswith(".service")):
        link = UNITS / "default.target.wants" / unit
        if verb in ("enable", "disable"):
            link.unlink(missing_ok=True)
        if verb == "enable":
            link.parent.mkdir(exist_ok=True)
            link.symlink_to(UNITS / unit)
        if verb in ("stop", "restart") or (verb == "disable" and "--now" in words):
            stop(unit)
        if verb in ("start", "restart"):
            start(unit)
        if "--property=MainPID" in words:
            print(main_pid(unit))
        if "--property=ActiveState" in words:
            print("active" if main_pid(unit) else "inactive")


def main(mode: str, *words: str) -> None:
    if mode == "--job":
        carry_out(*words)
        print("done", end="")
        return
    if (STATE / "no-manager").exists():
        sys.exit("Failed to connect to bus: No medium found")
    with (STATE / "calls").open("a") as calls:
        print(*words, file=calls)
    # As with systemd, the job goes on when its caller is killed.
    job = ["/usr/bin/setsid", "--fork", sys.executable, __file__, "--job", *words]
    env = {"HOME": str(Path.home())}
    done = subprocess.run(job, check=False, env=env, capture_output=True, text=True)
    if not done.stdout.endswith("done"):
        sys.exit(done.stderr)
    print(done.stdout.removesuffix("done"), end="")


main(*sys.argv[1:])
