"""Writing files whole or not at all."""

import errno
import os
import shutil
import uuid
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import BinaryIO

from qqjax.inputs.messages import listing


def suffix_of(path: str | os.PathLike[str], allowed: Sequence[str]) -> str:
    """Return the suffix of `path` in lower case, if it is one of those allowed."""
    suffix = Path(path).suffix.lower()
    if suffix not in allowed:
        raise ValueError(f"The name {str(path)!r} must end in {listing(allowed, last='or')}.")
    return suffix


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Yield a new file that takes the place of `path` only if the block ends without an error."""
    with replacing_all([path]) as [file]:
        yield file


@contextmanager
def replacing_all(paths: Sequence[str | os.PathLike[str]]) -> Iterator[list[BinaryIO]]:
    """Yield a new file for each path. Either all take their places, or none does."""
    targets = [_replaceable(path) for path in paths]
    drafts, spares = ([_beside(target) for target in targets] for _ in range(2))
    try:
        with ExitStack() as stack:
            files: list[BinaryIO] = []
            for path, target, draft in zip(paths, targets, drafts, strict=True):
                with _naming(path):
                    files.append(stack.enter_context(draft.open("xb")))
                    if target.exists():
                        shutil.copymode(target, draft)
            yield files
            for file in files:
                file.flush()
                os.fsync(file.fileno())
        _swap(paths, targets, drafts, spares)
    finally:
        for temporary in (*drafts, *spares):
            temporary.unlink(missing_ok=True)


def _swap(paths: Sequence, targets: list[Path], drafts: list[Path], spares: list[Path]) -> None:
    """Move the drafts in, and the old files back if one cannot be, as when Excel holds it."""
    try:
        for path, target, draft, spare in zip(paths, targets, drafts, spares, strict=True):
            with _naming(path):
                if target.exists() and draft is not drafts[-1]:
                    # Not a hard link: Windows cannot delete a link to a file that is open.
                    shutil.copy2(target, spare)
                draft.replace(target)
    except BaseException:
        for target, draft, spare in zip(targets, drafts, spares, strict=True):
            if drafts[-1].exists() and not draft.exists():
                spare.replace(target) if spare.exists() else target.unlink()
        raise


def _replaceable(path: str | os.PathLike[str]) -> Path:
    target = Path(path).expanduser().resolve()
    # A rename would replace a device or a protected file, where a plain write would not.
    if target.exists() and not target.is_file():
        raise ValueError(f"{str(path)!r} is a folder or a device, not a file.")
    if target.exists() and not os.access(target, os.W_OK):
        raise PermissionError(errno.EACCES, "The file is read-only", str(path))
    return target


def _beside(target: Path) -> Path:
    return target.with_name(f".qqjax-{uuid.uuid4().hex}.part")


@contextmanager
def _naming(path: str | os.PathLike[str]) -> Iterator[None]:
    """Let an error name the user's file, and not its draft."""
    try:
        yield
    except OSError as error:
        message = error.strerror or str(error)
        if isinstance(error, PermissionError) and os.path.isfile(os.path.expanduser(path)):
            message += ". If the file is open in Excel or another program, close it"
        raise type(error)(error.errno, message, str(path)) from None
