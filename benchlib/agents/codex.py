"""The `codex` runner: `codex exec`, in a home of its own, and in its read-only sandbox or the trial's."""

import shlex
from pathlib import Path
from typing import Any

import tomli_w

from benchlib.agents.agent_program import AgentProgram
from benchlib.agents.installed import Program
from benchlib.agents.providers import Provider
from benchlib.logs.prices import load_prices
from benchlib.study.run_folder import Run
from benchlib.study.schema import Arm
from benchlib.system.errors import BenchlibError, RunStopped
from benchlib.system.execute import run_command
from benchlib.system.sandbox import Sandbox

# Each would contact another host, bring in something of the user's, or add a tool that no arm asks for.
_FEATURES_OFF = (
    "api_key_model_discovery", "apps", "daemon_auto_start", "daemon_updates", "enable_request_compression",
    "goals", "hooks", "image_generation", "plugins", "remote_plugin", "shell_snapshot", "tool_suggest",
    "unbounded_connection_retries", "view_image",
)  # fmt: skip
_NOTHING_AMBIENT = {
    "check_for_update_on_startup": False,
    "analytics": {"enabled": False},
    "feedback": {"enabled": False},
    "otel": {"exporter": "none", "metrics_exporter": "none"},
    "web_search": "disabled",
    "project_doc_max_bytes": 0,
    "skills": {"include_instructions": False, "bundled": {"enabled": False}},
    "allow_login_shell": False,
}
# The proxy retries, and may hold a request for as long as the run is paused.
_NO_RETRIES = {"request_max_retries": 0, "stream_max_retries": 0, "stream_idle_timeout_ms": 24 * 3600 * 1000}


class Codex(AgentProgram):
    runner, program = "codex", Program("Codex", "codex", "@openai/codex", "0.177.3")

    @staticmethod
    def provider(arm: Arm) -> Provider:
        return Provider.of("openai", arm.base_url)

    @classmethod
    def check_arm(cls, run: Run, arm: Arm) -> None:
        if load_prices(run.folder).resolve(arm.model).startswith("claude") and cls.provider(arm).is_home:
            raise BenchlibError(f"OpenAI does not serve {arm.model}; set the model for Codex")
        super().check_arm(run, arm)

    def configure(self, model_url: str, server_url: str | None) -> list[str]:
        home, has_shell = self.private.folder / "codex", bool(self.tools - {"Agent"})
        home.mkdir()
        (home / "sessions").symlink_to(self.logs)
        settings: dict[str, Any] = _NOTHING_AMBIENT | {
            "model": self.model,
            "model_provider": "benchlib",
            "model_providers": {"benchlib": {"name": "benchlib", "base_url": model_url, **_NO_RETRIES}},
            "approval_policy": "never",
            **(self._work_in(self.sandbox, home) if self.sandbox else self._read_only()),
            "features": dict.fromkeys(_FEATURES_OFF, False) | {"shell_tool": has_shell},
            "agents": {"enabled": "Agent" in self.tools},
        }
        chosen = {"model_reasoning_effort": self.arm.effort, "developer_instructions": self.instructions}
        settings |= {name: value for name, value in chosen.items() if value}
        if self.server:
            server = {
                "url": server_url,
                # Without these two, Codex would start before a slow server, and refuse its calls.
                "required": True,
                "default_tools_approval_mode": "approve",
                "tool_timeout_sec": self.server.preset.serve.call_timeout_s + 30,
            }
            settings["mcp_servers"] = {self.server.name: server}
        (home / "config.toml").write_text(tomli_w.dumps(settings), encoding="utf-8")
        self.env["CODEX_HOME"] = str(home)
        if has_shell and not self.sandbox:
            self._try_sandbox()
        return ["exec", "--strict-config", "--skip-git-repo-check", "--json", "-"]

    def is_confined(self) -> bool:
        return (self.private.folder / "confined").exists()

    def _read_only(self) -> dict[str, Any]:
        # Its sandbox can hide neither a folder that holds the tree nor a path inside a hidden one.
        private = {path for path in self.guard.private if path.exists()} - set(self.guard.tree.parents)
        hidden = {str(path): "deny" for path in sorted(private) if private.isdisjoint(path.parents)}
        return {
            "default_permissions": "arm",
            "permissions": {"arm": {"filesystem": {":root": "read", **hidden}}},
        }

    def _work_in(self, sandbox: Sandbox, home: Path) -> dict[str, Any]:
        """Codex runs all commands and edits through its executor, which is started in the sandbox."""
        program = Path(self.program.find()).resolve()
        if program.suffix == ".js":
            program = next(program.parents[2].glob("codex*/**/vendor/*/bin/codex"), program)
        # The folder with the ripgrep that Codex brings.
        own_files = [program, *program.parents[1].glob("codex-path")]
        command = self.private.inside(sandbox, *own_files).wrap(
            [str(program), "exec-server", "--listen", "stdio"]
        )
        script = f': > "$0" && exec {shlex.join(command)}'
        executor = {
            "id": "sandbox",
            "program": "/bin/sh",
            "args": ["-c", script, f"{self.private.folder}/confined"],
        }
        listed = {"default": "sandbox", "include_local": False, "environments": [executor]}
        (home / "environments.toml").write_text(tomli_w.dumps(listed), encoding="utf-8")
        # With full access it would trust the tree, and obey settings that the agent wrote there.
        return {
            "sandbox_mode": "danger-full-access",
            "projects": {str(self.tree): {"trust_level": "untrusted"}},
        }

    def _try_sandbox(self) -> None:
        """Where it cannot start, every command fails, and an arm without a server would lose for that."""
        command = [self.program.find(), "sandbox", "--", "ls"]
        try:
            run_command(command, what="trying Codex's sandbox", cwd=self.tree, env=self.env, timeout_s=60)
        except BenchlibError as error:
            raise RunStopped(
                f"{error}\nIn a container, it needs permission to make user namespaces."
            ) from None
