"""Writing a transcript as it happens, in the shape of a Claude Code session, so that one parser reads all."""

import json
import uuid
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from benchlib.study.run_folder import TRANSCRIPT
from benchlib.system.environment import scrub

REPLAY_MODEL = "<replay>"


class Transcript:
    def __init__(self, folder: Path, tree: Path) -> None:
        self.path = folder / TRANSCRIPT
        self._common = {"sessionId": str(uuid.uuid4()), "cwd": str(tree)}

    def user(self, content: str | list[dict[str, Any]], **fields: Any) -> None:
        self.write("user", message={"role": "user", "content": content}, **fields)

    def assistant(self, message: dict[str, Any], **fields: Any) -> None:
        """`message` is the API's: `id`, `model`, `content`, `usage`."""
        self.write("assistant", message={"role": "assistant", **message}, **fields)

    def tool_result(self, call_id: str, text: str, is_error: bool, seconds: float, **fields: Any) -> None:
        block = {"type": "tool_result", "tool_use_id": call_id, "content": text, "is_error": is_error}
        self.user([block], durationMs=seconds * 1000, **fields)

    def write(self, kind: str, **fields: Any) -> None:
        now = datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
        record = {"type": kind, **self._common, "uuid": str(uuid.uuid4()), "timestamp": now, **fields}
        line = scrub(json.dumps(record, ensure_ascii=False, separators=(",", ":")))
        with self.path.open("ab") as file:
            file.write(line.encode(errors="replace") + b"\n")
