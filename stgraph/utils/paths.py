"""Checks of input and output paths, and atomic writes."""

import contextlib
import os
import secrets
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from stgraph.exceptions import InvalidArgumentError, MissingFileError

type PathLike = str | os.PathLike[str]


def require_file(path: PathLike) -> Path:
    """Return `path` with `~` expanded, or raise `MissingFileError`."""
    expanded_path = Path(path).expanduser()
    if not expanded_path.exists():
        raise MissingFileError(f"The file {path} does not exist.")
    return expanded_path


def check_output_path(path: PathLike | None, input_paths: Iterable[PathLike] = ()) -> None:
    """Raise an error if `path` cannot be written or is one of `input_paths`."""
    if path is None:
        return
    target = Path(path).expanduser().resolve()
    if not target.parent.is_dir():
        raise MissingFileError(
            f"Cannot write {path}: the directory {target.parent} does not exist."
        )
    if target.exists() and not target.is_file():
        raise InvalidArgumentError(f"Cannot write {path}: it is a directory or a device.")
    if any(target == Path(input_path).expanduser().resolve() for input_path in input_paths):
        raise InvalidArgumentError(
            f"{path} is an input file and would be overwritten. Choose another output path."
        )
    try:
        tempfile.TemporaryFile(dir=target.parent).close()
    except OSError as error:
        raise OSError(error.errno, f"Cannot write {path}: {error.strerror}.") from None


@contextlib.contextmanager
def write_atomically(path: PathLike) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` if the block completes without an error."""
    check_output_path(path)
    target = Path(path).expanduser().resolve()
    temporary_path = target.with_name(f".{secrets.token_hex(4)}.{target.name}")
    try:
        yield temporary_path
        with temporary_path.open("r+b") as file:
            os.fsync(file.fileno())
        if target.exists():
            temporary_path.chmod(target.stat().st_mode)
        temporary_path.replace(target)
    finally:
        temporary_path.unlink(missing_ok=True)
