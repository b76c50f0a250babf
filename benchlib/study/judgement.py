"""What a trial that changed code keeps in its folder: the patch, and what the tests said of it."""

from pathlib import Path
from typing import Self

from pydantic import ValidationError

from benchlib.study.records import Stored

PATCH, JUDGEMENT = "patch.diff", "tests.json"


class Judgement(Stored):
    resolved: bool
    # Why not: a sentence, the required tests that did not pass, and the end of the command's output.
    reason: str | None = None
    failing: list[str] = []
    output: str = ""

    @classmethod
    def stored_in(cls, folder: Path) -> Self | None:
        try:
            return cls.model_validate_json((folder / JUDGEMENT).read_bytes())
        except (OSError, ValidationError):
            return None


def stored_patch(folder: Path) -> str | None:
    path = folder / PATCH
    return path.read_bytes().decode(errors="replace") if path.is_file() else None
