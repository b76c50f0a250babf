"""The bytes of a log file, in any encoding and perhaps compressed."""

import json
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from io import BufferedReader, FileIO, TextIOWrapper
from typing import IO, AnyStr

from benchlib.logs.claude_records import MAX_LINE_BYTES

_BLOCK_BYTES = 2**20
_SNIFFED_BYTES = 2**16
# The module that opens each kind of compressed file.
_MODULES = {
    ".zst": "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd",
    ".gz": "gzip",
    ".bz2": "bz2",
    ".xz": "lzma",
}
# Those that no module opens are found too, and become a problem.
_COMPRESSED = re.compile(r"(?<=\.jsonl)\.(zst|gz|bz2|xz|zip|7z|lz4|br)$", re.IGNORECASE)


def plain_name(file: str) -> str:
    """Its name before it was compressed."""
    return _COMPRESSED.sub("", file)


def is_json_lines(file: str) -> bool:
    """By its name. A compressed copy is passed over where the plain file lies beside it."""
    if file[-6:].lower() == ".jsonl":
        return True
    return (plain := plain_name(file)) != file and not os.path.exists(plain)  # noqa: PTH110 (it may raise)


@contextmanager
def open_log(file: str) -> Iterator[IO[bytes]]:
    """Damaged compression is an `OSError`, like any other failure to read."""
    if (module := _MODULES.get(file[len(plain_name(file)) :].lower())) is None:
        with BufferedReader(FileIO(file)) as plain:
            yield plain
        return
    with import_module(module).open(file) as opened:
        try:
            yield opened
        except Exception as error:  # Each module has errors of its own.
            raise OSError(None, f"it is cut off or damaged ({error})") from error


def head_of(file: str) -> bytes:
    """Without zero bytes, so that ASCII can be found in UTF-16 too."""
    try:
        with open_log(file) as opened:
            return opened.read(_SNIFFED_BYTES).replace(b"\0", b"")
    except OSError:
        return b""


def blocks_of(file: str) -> Iterator[bytes]:
    """Whole lines in UTF-8, about a megabyte at a time. A line past the limit is cut just after it."""
    # Most files are plain and small, and are read in half the time without a buffer.
    if file.endswith(".jsonl"):
        with FileIO(file) as plain:
            is_small = os.fstat(plain.fileno()).st_size < _BLOCK_BYTES
            if is_small and (whole := plain.readall()).startswith(b'{"'):
                yield whole
                return
    with open_log(file) as opened:
        block = opened.read(_BLOCK_BYTES)
        if (encoding := json.detect_encoding(block)) == "utf-8":
            while len(block) >= _BLOCK_BYTES:
                yield block + _rest_of_line(opened, b"\n")
                block = opened.read(_BLOCK_BYTES)
            yield block
            return
        opened.seek(0)
        with TextIOWrapper(opened, encoding, errors="replace") as text:
            while chars := text.read(_BLOCK_BYTES):
                yield (chars + _rest_of_line(text, "\n")).encode()


def _rest_of_line(opened: IO[AnyStr], newline: AnyStr) -> AnyStr:
    rest = last = opened.readline(MAX_LINE_BYTES + 1)
    while last and not last.endswith(newline):
        last = opened.readline(_BLOCK_BYTES)
    return rest if rest.endswith(newline) else rest + newline
