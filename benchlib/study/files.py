"""Reading text as people save it, and writing files that are whole or absent."""

import codecs
import os
import uuid
from pathlib import Path

from benchlib.study.errors import BenchlibError

MAX_TEXT_BYTES = 256 * 2**20

# UTF-32's little-endian mark begins with UTF-16's, so it is tried first.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF8, "utf-8-sig"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def wide_or_marked_encoding(head: bytes) -> str | None:
    """The encoding that a file's first bytes give away, or None for unmarked 8-bit text."""
    for mark, encoding in _MARKS:
        if head.startswith(mark):
            return encoding
    sample = head[:64]
    if len(sample) >= 4:
        for zeros, others, encoding in (
            (sample[1::2], sample[0::2], "utf-16-le"),
            (sample[0::2], sample[1::2], "utf-16-be"),
        ):
            if zeros.count(0) > len(zeros) * 0.7 and 0 not in others:
                return encoding
    return None


def decode(data: bytes) -> str:
    """Text with plain line ends, from UTF-8, UTF-16, UTF-32 or Windows-1252."""
    if encoding := wide_or_marked_encoding(data):
        text = data.decode(encoding, errors="replace")
    else:
        try:
            text = data.decode()
        except UnicodeDecodeError:
            text = data.decode("cp1252", errors="replace")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def user_path(text: str | os.PathLike[str]) -> Path:
    """As in a shell, a `~name` that names no user is a file's name. `Path.expanduser` would raise."""
    return Path(os.path.expanduser(text))  # noqa: PTH111


def read_text(path: Path, max_bytes: int = MAX_TEXT_BYTES) -> str:
    """A user's file, decoded; a file that cannot be read is a clear error."""
    try:
        if path.stat().st_size > max_bytes:
            raise BenchlibError(f"{path}: larger than the limit of {max_bytes // 2**20} MiB for such a file")
        return decode(path.read_bytes())
    except OSError as error:
        raise BenchlibError(f"{path}: {error.strerror}") from error


def write_atomically(path: Path, content: str | bytes, *, durable: bool = True) -> None:
    """After a kill, a full disk or (if `durable`) a power cut, `path` has the old content or the new."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex}.part")
    try:
        with draft.open("wb") as file:
            file.write(content.encode(errors="replace") if isinstance(content, str) else content)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
