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


@functools.cache
def claude_program() -> Path:
    """Installs the client on first use. Put its folder on PATH, or set `claude.program` in the study."""
    folder = _CACHE / "test-programs" / f"claude-code-{VERSION}"
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"):
        if not (folder / "bin" / "claude").exists():
            _install(folder)
    return folder / "bin" / "claude"


def _install(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    package = f"@anthropic-ai/claude-code@{VERSION}"
    command = ["npm", "install", "--prefix", folder, "--ignore-scripts", "--no-audit", "--no-fund", package]
    subprocess.run(command, check=True, stdin=subprocess.DEVNULL, env=_ENVIRONMENT)
    # The package's install script would only copy this platform's binary into place.
    binary = min(folder.glob("node_modules/@anthropic-ai/claude-code-*/claude"))
    (folder / "bin").mkdir()
    (folder / "bin" / "claude").symlink_to(binary)
