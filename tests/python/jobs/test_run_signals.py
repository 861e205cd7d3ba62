"""Signals, the terminal and files behave under `mxpool run` as they do without it."""

import contextlib
import os
import pty
import signal
import subprocess
import sys
import time

import pytest

from frameworks import RUN
from support import host_only

pytestmark = host_only

REPORTS_SIGNALS = """
import os, signal
numbers = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2}
signal.pthread_sigmask(signal.SIG_BLOCK, numbers)
print(os.getpid(), flush=True)
while True:
    print(signal.sigwait(numbers).name, flush=True)
"""


@pytest.fixture
def start(tmp_path):
    with contextlib.ExitStack() as stack:

        def started(code, **options):
            (tmp_path / "job.py").write_text(code)
            command = [sys.executable, *RUN, tmp_path / "job.py"]
            options = {"stdout": subprocess.PIPE, "preexec_fn": os.setpgrp, "text": True} | options
            process = stack.enter_context(subprocess.Popen(command, **options))
            stack.callback(process.kill)
            return process

        yield started


def state_of(process):
    with contextlib.suppress(OSError), open(f"/proc/{process}/stat") as file:
        return file.read().rpartition(") ")[2][0]
    return "Z"


def eventually(holds):
    return any(holds() or time.sleep(0.01) for _ in range(3000))


def test_a_signal_comes_once_whether_it_is_for_the_command_or_its_group(start):
    process = start(REPORTS_SIGNALS)
    process.stdout.readline()
    for send in (os.kill, os.killpg):
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1):
            send(process.pid, number)
            assert process.stdout.readline().strip() == number.name
            os.kill(process.pid, signal.SIGUSR2)  # a second copy would come before this
            assert process.stdout.readline().strip() == "SIGUSR2"


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGKILL])
def test_a_fatal_signal_ends_both_and_is_the_status(start, number):
    process = start("import os, time\nprint(os.getpid(), flush=True)\ntime.sleep(99)")
    script = int(process.stdout.readline())
    process.send_signal(number)
    assert process.wait(30) == -number
    assert eventually(lambda: state_of(script) == "Z")


def test_stopping_and_continuing(start):
    process = start(REPORTS_SIGNALS)
    script = int(process.stdout.readline())
    for send in (os.killpg, os.kill):
        send(process.pid, signal.SIGTSTP)
        assert os.WSTOPSIG(os.waitpid(process.pid, os.WUNTRACED)[1]) == signal.SIGTSTP
        assert state_of(script) == "T"
        send(process.pid, signal.SIGCONT)
        assert eventually(lambda: state_of(script) == "S")


def test_the_script_has_the_terminal(start):
    keyboard, terminal = pty.openpty()

    def take_terminal():
        os.setsid()
        os.close(os.open(os.ttyname(0), os.O_RDWR))

    code = "print(input(), flush=True)" + REPORTS_SIGNALS
    process = start(code, stdin=terminal, preexec_fn=take_terminal)
    os.write(keyboard, b"typed\n")
    assert process.stdout.readline() == "typed\n"
    process.stdout.readline()
    os.write(keyboard, b"\x03")
    assert process.stdout.readline() == "SIGINT\n"
    process.send_signal(signal.SIGUSR2)
    assert process.stdout.readline() == "SIGUSR2\n"
    os.close(keyboard)
    os.close(terminal)


def test_the_script_gets_open_files_and_closes_them_for_good(start):
    reader, writer = os.pipe()
    code = f"from os import *\nwrite({writer}, b'x'), close({writer}), close(1), read(pipe()[0], 1)"
    process = start(code, pass_fds=[writer])
    os.close(writer)
    with open(reader, "rb") as pipe:
        assert (pipe.read(), process.stdout.read(), process.poll()) == (b"x", "", None)


def test_an_ignored_signal_stays_ignored(start):
    code = "import signal\nprint(signal.getsignal(signal.SIGHUP).name)"
    process = start(code, preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_IGN))
    assert process.stdout.read() == "SIG_IGN\n"
