"""What `benchlib doctor` says about the Claude Code runners. Nothing here reaches a model."""

import os
import re

from benchlib.runners.claude_code.login import GET_A_KEY, find_program, program_version
from benchlib.runners.protocol import Check
from benchlib.setup.environment import MODEL_KEYS
from benchlib.study.errors import BenchlibError
from benchlib.study.schema import ClaudeCode

TESTED_VERSION = "2.1.358"


def client_checks() -> list[Check]:
    return [Check.of("Claude Code", lambda: _program(ClaudeCode())), Check.of("Claude Code's key", _key)]


def _program(client: ClaudeCode) -> str:
    version = program_version(client)
    found = f"{version} at {find_program(client)}"
    if _numbers(version) < _numbers(TESTED_VERSION):
        return f"{found}; benchlib is tested with {TESTED_VERSION}, so update it if trials fail to start"
    return found


def _numbers(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)]


def _key() -> str:
    name = next((name for name in MODEL_KEYS if os.environ.get(name, "").strip()), None)
    if name is None:
        raise BenchlibError(GET_A_KEY)
    if name == "CLAUDE_CODE_OAUTH_TOKEN":
        return f"{name} is set: a subscription pays, and the dollars in reports are notional"
    return (
        f"{name} is set; to use a subscription, set only CLAUDE_CODE_OAUTH_TOKEN, from `claude setup-token`"
    )
