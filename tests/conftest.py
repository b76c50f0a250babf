"""Every test runs with its own home, no keys, no telemetry, and a shared cache of downloads."""

import os
import re
from pathlib import Path

import pytest
from hypothesis import settings

ROOT = Path(__file__).resolve().parent.parent
SHARED = ROOT.parent / "shared"

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def isolated(tmp_path_factory):
    real_home = Path.home()
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if re.match(r"ANTHROPIC_|CLAUDE|OPENAI_|CODEX_|OPENCODE_|XDG_\w+_HOME|AGENT_EVAL_OUT|TMUX", name):
                patch.delenv(name)
        # Registries are still reached as the developer has set them up.
        for name, path in (("NPM_CONFIG_USERCONFIG", ".npmrc"), ("PIP_CONFIG_FILE", ".config/pip/pip.conf")):
            if name not in os.environ and (real_home / path).is_file():
                patch.setenv(name, str(real_home / path))
        cache = os.environ.get("BENCHLIB_CACHE") or str(ROOT / ".tools" / "cache")
        variables = {
            "HOME": str(tmp_path_factory.mktemp("home")),
            "BENCHLIB_CACHE": cache,
            "NPM_CONFIG_CACHE": f"{cache}/npm",
            "UV_CACHE_DIR": f"{cache}/uv",
            # Nothing listens here, so a test that forgets its scripted model reaches nobody.
            "ANTHROPIC_BASE_URL": "http://127.0.0.1:9",
            "OPENAI_BASE_URL": "http://127.0.0.1:9",
            "DO_NOT_TRACK": "1",
            # Most tests' servers never notice a changed file, so waiting would only cost time.
            "BENCHLIB_CATCH_UP_S": "0",
            "NPM_CONFIG_UPDATE_NOTIFIER": "false",
            **{f"GIT_{role}_NAME": "benchlib tests" for role in ("AUTHOR", "COMMITTER")},
            **{f"GIT_{role}_EMAIL": "tests@benchlib.invalid" for role in ("AUTHOR", "COMMITTER")},
            # A commit's id decides whether its question is held back.
            **{f"GIT_{role}_DATE": "2026-01-01T00:00:00Z" for role in ("AUTHOR", "COMMITTER")},
        }
        for name, value in variables.items():
            patch.setenv(name, value)
        patch.chdir(tmp_path_factory.mktemp("cwd"))
        yield


@pytest.fixture(scope="session")
def shared():
    """The folder of public test files beside the checkout."""
    if not (SHARED / "data").is_dir():
        pytest.skip("../shared is absent")
    return SHARED
