"""How a command ends on a signal or a closed pipe."""

import errno
import io
import os
import signal
import stat
import sys
import threading
import time
from collections.abc import Buffer, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from types import FrameType

_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]
_CLEANUP_SECONDS = 1.0  # `timeout` and terminals send a signal twice; the second must not abort the cleanup
_RETRY_SECONDS = 0.05
_SIGNAL_STATUS_BASE = 128
_SIGPIPE_STATUS = 141


@dataclass
class _State:
    signal_number: int | None = None  # of the first signal
    ignore_until: float = 0.0  # in time.monotonic()
    live_descriptor: int | None = None
    has_file_output: bool = False


_state = _State()


def record_file_output() -> None:
    """From now on a closed pipe is a failure, since it ends the command before the file is written."""
    _state.has_file_output = True


def is_interrupted() -> bool:
    return _state.signal_number is not None


@contextmanager
def handle_signals() -> Iterator[None]:
    """SIGINT, SIGTERM and SIGHUP raise KeyboardInterrupt, so that every `finally` block runs."""
    global _state
    _state = _State()
    previous_hook = sys.unraisablehook

    def retry_interrupt(unraisable: sys.UnraisableHookArgs) -> None:
        # Python discards an exception in a finalizer or a ctypes callback, and LLVM calls many of both.
        if unraisable.exc_type is KeyboardInterrupt and _state.signal_number:
            _state.ignore_until = 0.0
            timer = threading.Timer(_RETRY_SECONDS, _interrupt_main_thread, [_state.signal_number])
            timer.daemon = True
            timer.start()
        else:
            previous_hook(unraisable)

    is_main_thread = threading.current_thread() is threading.main_thread()
    previous_handlers = {
        signal_number: signal.signal(signal_number, _interrupt)
        for signal_number in _SIGNALS
        if is_main_thread and signal.getsignal(signal_number) != signal.SIG_IGN  # as under nohup
    }
    sys.unraisablehook = retry_interrupt
    try:
        yield
    finally:
        sys.unraisablehook = previous_hook
        for signal_number, handler in previous_handlers.items():
            signal.signal(signal_number, handler)
        _state = _State()


def _interrupt_main_thread(signal_number: int) -> None:
    if not is_interrupted():  # the command has ended meanwhile
        return
    if sys.platform == "win32":
        signal.raise_signal(signal_number)
    else:
        signal.pthread_kill(threading.main_thread().ident or 0, signal_number)


def _interrupt(signal_number: int, _frame: FrameType | None) -> None:
    if time.monotonic() < _state.ignore_until:
        return
    _state.ignore_until = time.monotonic() + _CLEANUP_SECONDS
    is_first_signal = not is_interrupted()
    _state.signal_number = _state.signal_number or signal_number
    if not is_first_signal or _state.live_descriptor is None or sys.platform == "win32":
        raise KeyboardInterrupt
    with open(os.devnull, "rb") as null_device:  # Python retries the interrupted read, which now gives EOF
        os.dup2(null_device.fileno(), _state.live_descriptor)


@contextmanager
def end_input_on_signal(descriptor: int | None) -> Iterator[None]:
    """The first signal raises nothing and ends the input `descriptor`, so that what was read is processed."""
    _state.live_descriptor = descriptor
    try:
        yield
    finally:
        _state.live_descriptor = None


@contextmanager
def exit_quietly() -> Iterator[None]:
    """Exit without a message after a signal (with 128 plus its number) or on a closed pipe."""
    try:
        yield
    except BaseException as error:
        # An import or a numba dispatcher may turn KeyboardInterrupt into another exception.
        if not (is_interrupted() or isinstance(error, KeyboardInterrupt | BrokenPipeError)):
            raise
        discard_standard_output()
        if isinstance(error, BrokenPipeError) and not is_interrupted():
            sys.exit(_SIGPIPE_STATUS if _state.has_file_output else 0)
    else:
        if not is_interrupted():  # a server's loop catches KeyboardInterrupt and returns
            return
    sys.exit(_SIGNAL_STATUS_BASE + (_state.signal_number or signal.SIGINT))


def discard_standard_output() -> None:
    """Python flushes standard output as it exits, which fails on a closed pipe and blocks on a full one."""
    with suppress(OSError, ValueError), open(os.devnull, "wb") as null_device:
        os.dup2(null_device.fileno(), sys.stdout.fileno())


class PipeWriter(io.FileIO):
    """Windows reports a write to a closed pipe as EINVAL, which anywhere else is a real error."""

    def write(self, data: Buffer, /) -> int:
        try:
            return super().write(data)
        except OSError as error:
            if error.errno == errno.EINVAL and stat.S_ISFIFO(os.fstat(self.fileno()).st_mode):
                raise BrokenPipeError(errno.EPIPE, os.strerror(errno.EPIPE)) from error
            raise


def wrap_windows_pipe() -> None:
    """Make a closed pipe on standard output raise BrokenPipeError on Windows too."""
    if sys.platform == "win32" and sys.stdout is sys.__stdout__ and stat.S_ISFIFO(os.fstat(1).st_mode):
        buffer = io.BufferedWriter(PipeWriter(1, "wb", closefd=False))
        sys.stdout = io.TextIOWrapper(buffer, sys.stdout.encoding, sys.stdout.errors)
