"""The `qqjax` command as a process: its signals, its compile cache and its messages."""

import os
import re
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NoReturn

from qqjax.cli.options import MODEL, READING, flag


class Killed(BaseException):
    """The process got the signal whose number is the argument."""


@contextmanager
def unwinding_when_killed() -> Iterator[None]:
    """Turn the signals that would end the process at once into an error, so that no draft stays."""

    def stop(number: int, _: Any) -> NoReturn:
        raise Killed(number)

    known = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
    in_main = threading.current_thread() is threading.main_thread()
    fatal = [number for number in known if in_main and signal.getsignal(number) == signal.SIG_DFL]
    try:
        for number in fatal:
            signal.signal(number, stop)
        yield
    finally:
        for number in fatal:
            signal.signal(number, signal.SIG_DFL)


def use_compile_cache() -> None:
    """Keep compiled programs between runs, unless the user has set up JAX's cache themselves."""
    if "JAX_COMPILATION_CACHE_DIR" in os.environ:
        return
    with suppress(OSError, RuntimeError):  # without a home to write in, each run compiles
        base = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
        folder = Path(base).resolve() / "qqjax"
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        # Whoever can write to the cache can run code as this user.
        found = folder.lstat()
        if hasattr(os, "getuid") and (found.st_uid != os.getuid() or found.st_mode & 0o077):
            return
        os.environ["JAX_COMPILATION_CACHE_DIR"] = str(folder)
        os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")


def show_warning(message: object, *_: Any, **__: Any) -> None:
    """Print a warning. A damaged entry of the compile cache is removed, so that it is made anew."""
    damaged = re.match(
        r"Error reading persistent compilation cache entry for '(\w+)'", str(message)
    )
    if not damaged:
        return complain("warning", message)
    with suppress(OSError, KeyError):
        for entry in Path(os.environ["JAX_COMPILATION_CACHE_DIR"]).glob(f"{damaged[1]}-*"):
            entry.unlink()


def complain(kind: str, message: object) -> None:
    """Print one line, with the library's `keyword=` spelt as this command's flag."""
    keywords = "|".join([*MODEL, *READING])
    text = re.sub(r"missing=\{'([^']*)': \[\]\}", r"--missing '\1='", str(message))
    text = re.sub(
        rf"\b({keywords})=(?:\[\.\.\.\])?([-\w'\"]?)",
        lambda match: f"{flag(match[1])} {match[2]}".strip(),
        text,
    )
    print(f"qqjax: {kind}:", *text.splitlines(), file=sys.stderr)
