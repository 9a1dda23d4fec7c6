"""How a command ends when it does not succeed: one line, and never with status 0."""

import errno
import io
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn, TextIO

from hydra.errors import HydraException, OverrideParseException
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException

from tracenorm.errors import InputError

TERMINATED = 128 + signal.SIGTERM
TRACEBACKS = "TRACENORM_FULL_ERROR"


def explain(error: BaseException) -> str | None:
    """The line for an error that the user can mend; None for a fault in the code."""
    causes = [error]
    while (cause := causes[-1].__cause__ or causes[-1].__context__) and cause not in causes:
        causes.append(cause)
    # Hydra wraps what a constructor raises, and torch.save wraps what the disk raises.
    for cause in causes:
        if isinstance(cause, OSError) and cause.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            return f"The disk is full ({cause.strerror}); free some space, then run the same command to resume."
    for cause in causes:
        if isinstance(cause, InputError):
            return str(cause)
    if isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError":
        return "Out of memory; use a smaller batch, or fewer jobs at a time."
    if isinstance(error, OSError) and error.filename:
        return f"Cannot use {error.filename} ({error.strerror}); check the path and its permissions."
    if isinstance(error, OverrideParseException):
        return f"Cannot read {error.override}; write KEY=VALUE, and quote a value with = or ( in it: \"KEY='a=b'\"."
    if isinstance(error, MissingMandatoryValue):
        return f"{error.full_key} has no value; give {error.full_key}=VALUE."
    if isinstance(error, HydraException | OmegaConfBaseException):
        text = str(error).split("Config search path:")[0]
        if "To append to your config" in text:
            text = f"{text.split('To append')[0].strip().rstrip('.')}: there is no such option (a leading + adds one)"
        return f"{text.strip().rstrip('.')}. See --help for the options."
    return None


def report(error: Exception) -> str:
    """Print the error, with a traceback only where it helps, and return its one line."""
    line = explain(error)
    if line is None or os.environ.get(TRACEBACKS) == "1":
        traceback.print_exception(error)
    line = " ".join((line or f"{type(error).__name__}: {error}").split())
    print(f"{fresh_line(sys.stderr)}Error: {line}", file=sys.stderr)
    return line


def escape_unprintable() -> None:
    """Write what the terminal cannot encode, such as an accented class name, as an escape. stderr does so already."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def fresh_line(stream: TextIO) -> str:
    """What a message starts with, to take the place of a progress bar that stands on a terminal's last line."""
    return "\r\x1b[K" if stream.isatty() else ""


@contextmanager
def one_line_errors() -> Iterator[None]:
    escape_unprintable()
    try:
        yield
    except BrokenPipeError:  # `--help | head`
        raise SystemExit(141) from None
    except Exception as error:
        report(error)
        raise SystemExit(1) from None
    except KeyboardInterrupt:
        _interrupted()
    except SystemExit as stop:
        if stop.code == 1 and isinstance(stop.__context__, KeyboardInterrupt):  # Lightning's answer to Ctrl-C
            _interrupted()
        raise


def _interrupted() -> NoReturn:
    print("Stopped by Ctrl-C; the same command into the same folder resumes.", file=sys.stderr)
    raise SystemExit(128 + signal.SIGINT) from None


@contextmanager
def exit_on_sigterm() -> Iterator[None]:
    """Unwind on SIGTERM and exit with 143. Left alone, Lightning exits with 0."""
    # Python drops an exception that lands in a destructor, and a clean-up can hang on a dead peer.
    last_resort = threading.Timer(15, os._exit, [TERMINATED])

    def stop(*_: object) -> NoReturn:
        if last_resort.ident is None:
            last_resort.start()
        raise SystemExit(TERMINATED)

    previous = signal.signal(signal.SIGTERM, stop)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)
        last_resort.cancel()
        if last_resort.ident is not None:
            print("Stopped by SIGTERM; the same command into the same folder resumes.", file=sys.stderr)
            raise SystemExit(TERMINATED)


def end_with(parent: int) -> None:
    """End this process when its parent dies, so that no orphan writes into a folder that is being resumed."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(TERMINATED)

    threading.Thread(target=watch, daemon=True).start()
