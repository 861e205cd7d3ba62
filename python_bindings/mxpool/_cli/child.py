"""Running a program as a child, so that whoever started the command notices no difference."""

import contextlib
import ctypes
import os
import resource
import select
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from typing import NoReturn

_FAULTS = {signal.SIGSEGV, signal.SIGBUS, signal.SIGFPE, signal.SIGILL}
_CAUGHT = signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP, *_FAULTS}
_FROM_THE_TERMINAL = {signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU}
_SET_PARENTS_DEATH_SIGNAL = 1
_SECONDS_FOR_THE_WITNESS = 0.05

# A signal for the whole process group reaches the child by itself, and must not be passed on too.
# Nothing in a signal says how it was sent, so another member of the group reports those it gets.
_WITNESS = """
import _signal, posix
while True: posix.write(1, bytes([_signal.sigwait(_signal.valid_signals())]))
"""


def _end_with(parent: int) -> None:
    ctypes.CDLL(None).prctl(_SET_PARENTS_DEATH_SIGNAL, signal.SIGKILL)
    if os.getppid() != parent:
        os._exit(1)


def _leave_files_to_the_child() -> None:
    """The other end of a pipe must see it close when the child closes it."""
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        with contextlib.suppress(OSError):
            if descriptor != sys.stderr.fileno() and os.get_inheritable(descriptor):
                with open(os.devnull, "r+b") as nothing:
                    os.dup2(nothing.fileno(), descriptor, inheritable=False)


@contextlib.contextmanager
def _witness() -> Iterator[int]:
    def prepare(parent: int = os.getpid()) -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        _end_with(parent)

    command, nothing = [sys.executable, "-IS", "-c", _WITNESS], subprocess.DEVNULL
    with subprocess.Popen(
        command, stdin=nothing, stdout=subprocess.PIPE, stderr=nothing, preexec_fn=prepare
    ) as process:
        assert process.stdout is not None
        try:
            yield process.stdout.fileno()
        finally:
            process.kill()


@contextlib.contextmanager
def _caught_signals() -> Iterator[int]:
    """A pipe that gets each signal's number."""
    reader, writer = os.pipe2(os.O_CLOEXEC | os.O_NONBLOCK)
    signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
    before = {number: signal.signal(number, lambda *_: None) for number in _CAUGHT}
    try:
        yield reader
    finally:
        for number, handler in before.items():
            signal.signal(number, handler or signal.SIG_DFL)


def _take_default_action(number: int) -> None:
    handler = signal.signal(number, signal.SIG_DFL) if number in _CAUGHT else None
    signal.raise_signal(number)
    if handler is not None:
        signal.signal(number, handler)


def _follow(child: int, own: int, witness: int, every: float, tick: Callable[[], None]) -> int:
    heard: dict[int, list[int]] = {own: [], witness: []}
    pipes, deadline, was_asked_to_stop = [own, witness], 0.0, False
    while True:
        ended, status = os.waitpid(child, os.WNOHANG | os.WUNTRACED)
        if ended and not os.WIFSTOPPED(status):
            return os.waitstatus_to_exitcode(status)
        # Whoever stops only the child, by SIGSTOP, will also continue only the child.
        if ended and (os.WSTOPSIG(status) in _FROM_THE_TERMINAL or was_asked_to_stop):
            was_asked_to_stop = False
            _take_default_action(os.WSTOPSIG(status))
        ready = select.select(
            pipes,
            [],
            [],
            min(every, _SECONDS_FOR_THE_WITNESS / 4) if any(heard.values()) else every,
        )[0]
        for pipe in ready:
            if not (numbers := os.read(pipe, 4096)):
                pipes.remove(pipe)
            if not any(heard.values()):
                deadline = time.monotonic() + _SECONDS_FOR_THE_WITNESS
            heard[pipe] += (number for number in numbers if number != signal.SIGCHLD)
            was_asked_to_stop |= signal.SIGTSTP in numbers
        if not ready and time.monotonic() > deadline:
            for number in heard[own]:
                if number in heard[witness]:
                    heard[witness].remove(number)
                else:
                    os.kill(child, number)
            heard = {own: [], witness: []}
        tick()


def run_child(
    command: list[str], environment: Mapping[str, str], every: float, tick: Callable[[], None]
) -> int:
    """Returns its exit status, or minus the signal that ended it. Calls `tick` meanwhile."""
    parent = os.getpid()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    with _witness() as witness:
        child = subprocess.Popen(
            command, env=environment, close_fds=False, preexec_fn=lambda: _end_with(parent)
        )
        with _caught_signals() as own:
            _leave_files_to_the_child()
            child.returncode = _follow(child.pid, own, witness, every, tick)
    return child.returncode


def end_as(status: int) -> NoReturn:
    if status < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # the child's is the one of interest
        _take_default_action(-status)
    os._exit(status if status >= 0 else 128 - status)
