"""The real Claude Code, pinned, from npm. Tests run no other copy."""

import functools
import os
import shutil
import subprocess
from pathlib import Path

import platformdirs
from filelock import FileLock

VERSION = "2.1.358"
# Read at import, before a test's fixtures move the cache and HOME.
_ENVIRONMENT = dict(os.environ)
_CACHE = Path(os.environ.get("BENCHLIB_CACHE") or platformdirs.user_cache_path("benchlib-tests"))


def claude_program() -> Path:
    """Put its folder on PATH, or set `claude.program` in the study."""
    return npm_program("@anthropic-ai/claude-code", VERSION, "@anthropic-ai/claude-code-*/claude")


@functools.cache
def npm_program(package: str, version: str, binary: str) -> Path:
    """Installs an agent on first use. `binary` is a glob under `node_modules`."""
    folder = _CACHE / "test-programs" / f"{package.rpartition('/')[2]}-{version}"
    program = folder / "bin" / Path(binary).name
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"):
        if not program.exists():
            shutil.rmtree(folder, ignore_errors=True)
            command = ["npm", "install", "--prefix", folder, "--ignore-scripts", "--no-audit", "--no-fund"]
            subprocess.run(
                [*command, f"{package}@{version}"], check=True, stdin=subprocess.DEVNULL, env=_ENVIRONMENT
            )
            # The package's install script would only copy this platform's binary into place.
            program.parent.mkdir()
            program.symlink_to(min(folder.glob(f"node_modules/{binary}"), key=lambda path: len(str(path))))
    return program
