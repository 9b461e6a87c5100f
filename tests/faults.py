"""Runs queries in a child process that is short of memory, time, permissions or disk."""

import json
import os
import resource
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

#: Without these, root is bound by a file's mode like anyone else.
ROOT_OVERRIDES = "-dac_override,-dac_read_search"


def outcomes(steps, *, memory_mb=3000, seconds=120, file_bytes=None):
    """For each step, the text of its `sciduck_nb.Error`, or None if it succeeded.

    A step is SQL, or else Python when it starts with `con.` or `sciduck_nb.`. Any other exception, a crash, a hang or
    a connection that stops working fails the test. `file_bytes` stands in for a full disk: no file may grow past it.
    Imports and the address space that Arrow reserves take 1,500 of `memory_mb`.
    """
    command = [sys.executable, "-m", "tests.faults"]
    if os.geteuid() == 0:
        if not shutil.which("setpriv"):
            pytest.skip("root needs setpriv to give up its file permissions")
        command = ["setpriv", f"--bounding-set={ROOT_OVERRIDES}", f"--inh-caps={ROOT_OVERRIDES}", *command]
    job = json.dumps({"steps": list(steps), "memory_mb": memory_mb, "file_bytes": file_bytes})
    done = subprocess.run(
        command, input=job, capture_output=True, text=True, timeout=seconds, cwd=Path(__file__).parents[1]
    )
    assert done.returncode == 0, f"exit {done.returncode} after {done.stdout}\n{done.stderr[-3000:]}"
    return [json.loads(line) for line in done.stdout.splitlines()]


def _serve(steps, memory_mb, file_bytes):
    import sciduck_nb
    from tests.conftest import OFFLINE

    con = sciduck_nb.connect(**OFFLINE, threads=2)
    resource.setrlimit(resource.RLIMIT_DATA, (memory_mb << 20,) * 2)
    if file_bytes is not None:
        resource.setrlimit(resource.RLIMIT_FSIZE, (file_bytes,) * 2)
    for step in steps:
        message = None
        try:
            if step.startswith(("con.", "sciduck_nb.")):
                exec(step, {"con": con, "sciduck_nb": sciduck_nb})
            else:
                con.sql(step).to_arrow()
        except sciduck_nb.Error as error:
            message = str(error)
        assert con.sql("SELECT 42").fetchall() == [(42,)]
        print(json.dumps(message), flush=True)


if __name__ == "__main__":
    _serve(**json.load(sys.stdin))
