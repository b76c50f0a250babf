"""What this machine has of what benchlib needs, and what to do about the rest."""

import shutil
import tempfile

from benchlib.runners.protocol import Check, runner_named
from benchlib.study.loading import read_preset
from benchlib.study.runner_table import RUNNERS
from benchlib.system import resources
from benchlib.system.cache import SPARE_BYTES, cache_root
from benchlib.system.environment import user_environment
from benchlib.system.errors import BenchlibError
from benchlib.system.execute import run_command
from benchlib.system.sandbox import check_sandbox

_PROGRAMS = {
    "git": "every study needs it",
    "npm": "the demo, codegraph and npm: targets need it",
    "rg": "without ripgrep, the api runner's Grep is slower than Claude Code's",
}


def essentials() -> list[Check]:
    """Checks the things without which no study can run."""
    return [_program("git"), _cache()]


def extras() -> list[Check]:
    presets = [_preset(name) for name in resources.available("servers")]
    agents = [check for name in RUNNERS if name != "replay" for check in runner_named(name).doctor()]
    return [_program("npm"), _program("rg"), Check.of("sandbox", check_sandbox), *agents, *presets]


def _program(name: str) -> Check:
    try:
        shown = run_command([name, "--version"], what=name, env=user_environment(), timeout_s=60).stdout
    except BenchlibError:
        return Check(name, False, f"not found; {_PROGRAMS[name]}")
    return Check(name, True, shown.strip().partition("\n")[0])


def _cache() -> Check:
    try:
        cache_root().mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=cache_root()).close()
    except OSError as error:
        return Check("cache", False, f"{cache_root()}: {error.strerror}; move it with BENCHLIB_CACHE")
    free = shutil.disk_usage(cache_root()).free
    return Check("cache", free > SPARE_BYTES, f"{cache_root()}, {free / 2**30:,.1f} GiB free")


def _preset(name: str) -> Check:
    try:
        preset = read_preset(name)
    except BenchlibError as error:
        return Check(name, False, str(error))
    if preset.program and "{" not in preset.program[0] and not shutil.which(preset.program[0]):
        return Check(name, False, f"this preset runs your own {preset.program[0]}, which is not on PATH")
    return Check(name, True, preset.description or "a preset")
