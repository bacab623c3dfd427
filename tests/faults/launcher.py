"""A process that imports fireds once, and then forks for each command, so that hundreds of runs stay cheap.

Each line of its input is a list of jobs to run at once. A job's `fault` strikes at its `moment`-th write under `cwd`.
"""

import ctypes
import gc
import importlib
import json
import os
import pkgutil
import resource
import select
import signal
import sys
import traceback
from pathlib import Path

_CHANGES = {"os.rename", "os.remove", "os.mkdir", "os.rmdir", "sqlite3.connect"}
_SECONDS_FOR_WORKERS_TO_END = 8
_SECONDS_FOR_A_COMMAND = 300


def preload(packages):
    for name in packages:
        package = importlib.import_module(name)
        if name.startswith("fireds"):
            for module in pkgutil.walk_packages(getattr(package, "__path__", []), f"{name}."):
                importlib.import_module(module.name)
    gc.freeze()


def strike(fault, event, arguments):
    if fault == "full disk":
        resource.setrlimit(resource.RLIMIT_FSIZE, (1, 1))
    elif fault == "Ctrl-C":
        os.killpg(0, signal.SIGINT)  # As a terminal does.
    else:
        if event == "open" and arguments[2] & os.O_CREAT:  # The worst moment: the file is there, and empty.
            os.close(os.open(arguments[0], arguments[2]))
        os.kill(os.getpid(), signal.SIGKILL)


def watch_writes(job, writes):
    def hook(event, arguments):
        if not (event in _CHANGES or (event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR))):
            return
        path = Path(job["cwd"], str(arguments[0]))
        if isinstance(arguments[0], int) or not path.is_relative_to(job["cwd"]):
            return
        if event == "os.mkdir" and path.exists():
            return
        writes.append(f"{event} {path.relative_to(job['cwd'])}")
        if len(writes) - 1 == job.get("moment"):
            strike(job["fault"], event, arguments)

    sys.addaudithook(hook)


def obey_permissions():
    """Root may write anywhere, until it gives up its capabilities."""
    if os.geteuid() == 0:
        assert ctypes.CDLL(None).capset((ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)()) == 0


def run_command(job, output, report):
    from fireds.cli.main import main

    os.setsid()
    signal.alarm(_SECONDS_FOR_A_COMMAND)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(output, 1)
    os.dup2(output, 2)
    os.chdir(job["cwd"])
    obey_permissions()
    if job.get("bounded"):  # A reader that ignores its limit must fail the test, not exhaust the machine.
        data = int(Path("/proc/self/statm").read_text().split()[5]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_DATA, (data + (3 << 29),) * 2)
    writes, status = [], 1
    watch_writes(job, writes)
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    try:
        main(job["arguments"])
    except SystemExit as stop:
        status = stop.code
    except BaseException:  # noqa: BLE001 (a fork must not return to the loop)
        traceback.print_exc()
    growth = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - memory
    sys.stdout.flush()
    os.write(report, json.dumps({"writes": writes, "megabytes": growth / 1024}).encode())
    os._exit(status)


def start(job):
    output, report = os.pipe(), os.pipe()
    if not (pid := os.fork()):
        run_command(job, output[1], report[1])
    os.close(output[1])
    os.close(report[1])
    return pid, output[0], report[0]


def finish(pid, output, report):
    """A worker that outlives the command still holds its output open."""
    with open(report, "rb") as file:  # noqa: PTH123
        result = json.loads(file.read() or "{}")
    status, text, chunk = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), b"", None
    while chunk != b"" and select.select([output], [], [], _SECONDS_FOR_WORKERS_TO_END)[0]:
        text += (chunk := os.read(output, 1 << 16))
    os.close(output)
    return result | {"status": status, "text": text.decode(), "left_workers": chunk != b""}


if __name__ == "__main__":
    preload(sys.argv[1:])
    for line in sys.stdin:
        started = [start(job) for job in json.loads(line)]
        print(json.dumps([finish(*each) for each in started]), flush=True)
