"""Finds the dayroll program, and runs it."""

from __future__ import annotations

import codecs
import contextlib
import errno
import importlib.metadata
import os
import re
import shutil
import signal
import subprocess
import sys
import termios
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import IO, TypeVar

T = TypeVar("T")

# The program's last words. On a terminal, they may be in colour, and follow what wipes a progress bar.
_ERROR = re.compile(r"(?:^|(?<=\r)|(?<=\x1b\[2K))(?:\x1b\[[0-9;]*m)*error:", re.MULTILINE)
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")


class Error(Exception):
    """The program failed, or refused what it was asked. The text is its message."""

    # For tracebacks and pickles, which outlive the names of private modules.
    __module__ = "dayroll"


def find() -> str:
    """The program that was installed with this package, or else the one on PATH."""
    # The installer's record is right for a virtual environment, --user and --prefix alike.
    site = Path(__file__).parent.parent
    for distribution in importlib.metadata.distributions(name="dayroll", path=[str(site)]):
        recorded = [site / file for file in distribution.files or [] if file.name == "dayroll"]
        # With --target, pip moves the program after it has made the record.
        for path in [*recorded, site / "bin" / "dayroll"]:
            if path.is_file():
                return str(path.resolve())
    if found := shutil.which("dayroll"):
        return str(Path(found).absolute())
    raise Error("the dayroll program is neither installed with this package nor on PATH")


def run(arguments: Sequence[str]) -> str:
    """Runs the program to its end, and returns what it printed."""
    return stream(arguments, lambda output: output.read().decode())


def stream(arguments: Sequence[str], consume: Callable[[IO[bytes]], T]) -> T:
    """Runs the program, and gives its standard output to `consume`, which must read it to the end."""
    return converse(arguments, lambda _, output: consume(output))


def converse(arguments: Sequence[str], talk: Callable[[IO[bytes], IO[bytes]], T]) -> T:
    """The same, where `talk` also has its standard input, which stays open until the program has ended."""
    command = [find(), *arguments]
    reading, writing = _open_log()
    log = _Log(reading)
    log.start()
    try:
        process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=writing)
    except OSError as error:
        raise Error(f"cannot start {command[0]}: {error.strerror}") from error
    finally:
        os.close(writing)
    assert process.stdin and process.stdout
    try:
        with process.stdout:
            result = talk(process.stdin, process.stdout)
        process.wait()
    except BaseException:
        _stop(process)
        raise
    finally:
        with contextlib.suppress(BrokenPipeError):
            process.stdin.close()
        log.join()
    if process.returncode < 0 and not log.message:
        raise Error(f"dayroll was ended by signal {-process.returncode} ({signal.strsignal(-process.returncode)})")
    if process.returncode:
        raise Error(log.message or f"dayroll ended with status {process.returncode}; standard error has its log")
    return result


def _stop(process: subprocess.Popen[bytes]) -> None:
    """Lets the program checkpoint, unless the user interrupts that too."""
    try:
        # Ctrl-C may have reached it already, and it takes a second SIGINT as an order not to wait.
        process.terminate()
        process.wait()
    finally:
        process.kill()
        process.wait()


def _open_log() -> tuple[int, int]:
    """Both ends of the program's standard error: a terminal if ours is one, since only there does it draw bars."""
    try:
        size = termios.tcgetwinsize(sys.stderr.fileno())
        ours, theirs = os.openpty()
    except (AttributeError, OSError, ValueError, termios.error):
        return os.pipe()
    termios.tcsetwinsize(theirs, size)
    modes = termios.tcgetattr(theirs)
    # Our own terminal adds the carriage returns.
    modes[1] &= ~termios.OPOST
    termios.tcsetattr(theirs, termios.TCSANOW, modes)
    return ours, theirs


class _Log(threading.Thread):
    """Passes the log to `sys.stderr`, where a notebook shows it too, and keeps back the message of a failure."""

    def __init__(self, descriptor: int) -> None:
        super().__init__(name="dayroll log", daemon=True)
        self._descriptor = descriptor
        self.message = ""

    def run(self) -> None:
        decoder, held = codecs.getincrementaldecoder("utf-8")("replace"), ""
        while chunk := self._read():
            held += decoder.decode(chunk)
            # A bar ends no line, so this cannot wait for whole lines.
            found = _ERROR.search(held)
            end = found.start() if found else len(held)
            show(held[:end])
            held = held[end:]
        os.close(self._descriptor)
        self.message = _COLOUR.sub("", held).removeprefix("error:").strip()

    def _read(self) -> bytes:
        try:
            return os.read(self._descriptor, 1 << 16)
        except OSError as error:
            # This is how a terminal ends.
            if error.errno == errno.EIO:
                return b""
            raise


def show(text: str) -> None:
    """Writes to standard error."""
    # A log that cannot be shown must still be read, or the program would block on it.
    with contextlib.suppress(AttributeError, OSError, ValueError):
        sys.stderr.write(text)
        sys.stderr.flush()
