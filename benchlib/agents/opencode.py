"""The `opencode` runner: `opencode run`, in a home of its own."""

import json
import re
import shlex
import shutil
from typing import Any

from benchlib.agents.agent_program import AgentProgram
from benchlib.agents.installed import Program
from benchlib.agents.loopback import serve
from benchlib.agents.private_home import ONLY_IN_SANDBOX
from benchlib.agents.providers import Provider
from benchlib.logs import opencode_database, opencode_log
from benchlib.logs.prices import load_prices
from benchlib.study.run_folder import Run
from benchlib.study.schema import Arm
from benchlib.system.errors import BenchlibError
from benchlib.system.files import write_atomically
from benchlib.system.sandbox import Sandbox

# Each would contact another host, or bring in settings from the user or the tree.
_SWITCHED_OFF = (
    "AUTOUPDATE", "CLAUDE_CODE", "DEFAULT_PLUGINS", "EXTERNAL_SKILLS", "LSP_DOWNLOAD", "MODELS_FETCH",
    "PROJECT_CONFIG",
)  # fmt: skip
_NOTHING_AMBIENT = {
    "autoupdate": False,
    "share": "disabled",
    "snapshot": False,
    "lsp": False,
    "formatter": False,
}
# OpenCode adds a folder's AGENTS.md to each file that is read there, and no setting stops it. This is that
# addition as it looks inside a string of JSON.
_FOLDER_INSTRUCTIONS = re.compile(
    r'(?<=</content>)\\n\\n<system-reminder>\\nInstructions from: (?:[^"\\]|\\.)*\\n</system-reminder>(?=")'
)
# ripgrep obeys the last glob that matches, so the options go after the caller's, but before any `--`.
_RIPGREP_WITH = """\
for word; do
    shift
    if [ "$word" = -- ] && [ ! "$added" ]; then added=1; set -- "$@" {options}; fi
    set -- "$@" "$word"
done
[ "$added" ] || set -- "$@" {options}
exec {rg} "$@"
"""
# Its file tools follow links out of the tree, so this plugin asks benchlib about each call.
_PLUGIN = """\
const ask = async (call) => (await fetch("%s", { method: "POST", body: JSON.stringify(call) })).json()
export const Confine = async () => {
    await ask({ tool: "", args: {} })
    return {
        "tool.execute.before": async ({ tool }, { args }) => {
            const { refusal } = await ask({ tool, args })
            if (refusal) throw new Error(refusal)
        },
    }
}
"""
_PATCHED_FILE = re.compile(r"^\s*\*\*\* (?:\w+ File|Move to):(.*)", re.MULTILINE)


class OpenCode(AgentProgram):
    runner, program = "opencode", Program("OpenCode", "opencode", "opencode-ai", "1.19.5")
    _has_plugin = False

    @staticmethod
    def provider(arm: Arm) -> Provider:
        is_claude = load_prices().resolve(arm.model).startswith(("claude", "anthropic/"))
        return Provider.of("anthropic" if is_claude and not arm.base_url else "openai", arm.base_url)

    @classmethod
    def check_arm(cls, run: Run, arm: Arm) -> None:
        super().check_arm(run, arm)
        _ripgrep()

    def configure(self, model_url: str, server_url: str | None) -> list[str]:
        settings: dict[str, Any] = {
            **_NOTHING_AMBIENT,
            **self._model(model_url),
            "permission": self._permissions(),
        }
        # The arm's permissions would override the subagents' own, so these are stated again.
        explore = dict.fromkeys(["task", *([f"{self.server.name}_*"] if self.server else [])], "deny")
        settings["agent"] = {"general": {"permission": {"task": "deny"}}, "explore": {"permission": explore}}
        if self.instructions:
            instructions = self.private.folder / "instructions.md"
            instructions.write_text(self.instructions, encoding="utf-8")
            settings["instructions"] = [str(instructions)]
        if self.server:
            timeout_ms = round((self.server.preset.serve.call_timeout_s + 30) * 1000)
            server = {"type": "remote", "url": server_url, "oauth": False, "timeout": timeout_ms}
            settings["mcp"] = {self.server.name: server}
        if self.sandbox:
            settings |= self._work_in(self.sandbox)
        else:
            self.env["OPENCODE_PURE"] = "1"
        self.env |= {f"OPENCODE_DISABLE_{name}": "1" for name in _SWITCHED_OFF}
        self.env["OPENCODE_CONFIG_CONTENT"] = json.dumps(settings)
        # Even with no plugins, it would install their library from npm.
        self.env["npm_config_offline"] = "true"
        # It would take a repository around benchlib's cache for the project, and read and write there.
        self.env["GIT_DIR"] = str(self.tree / ".git")
        # Its searches include hidden folders, such as a server's index.
        skipped = [f"--glob=!**/{path.relative_to(self.guard.tree)}" for path in self.guard.index_files]
        self.private.add_command(
            "rg", _RIPGREP_WITH.format(options=shlex.join(skipped), rg=shlex.quote(_ripgrep()))
        )
        # With a title, it does not ask the model for one: a request that its log leaves out.
        return ["run", "--format", "json", "--title", "benchlib"]

    def is_confined(self) -> bool:
        return self._has_plugin

    def _work_in(self, sandbox: Sandbox) -> dict[str, Any]:
        plugin, profile = self.private.folder / "confine.js", self.private.folder / "profile.sh"
        plugin.write_text(_PLUGIN % self.stack.enter_context(serve(self._answer_plugin)))
        profile.write_text(ONLY_IN_SANDBOX)
        shell = str(self.private.sandboxed_shell(sandbox))
        self.env |= {"SHELL": shell, "BASH_ENV": str(profile)}
        return {"shell": shell, "plugin": [plugin.as_uri()]}

    def _answer_plugin(self, call: dict[str, Any]) -> dict[str, Any]:
        self._has_plugin = True
        if tool := opencode_log.TOOLS.get(call["tool"]):
            patched = _PATCHED_FILE.findall(str(call["args"].get("patchText", "")))
            named = [call["args"].get("filePath"), call["args"].get("path"), *map(str.strip, patched)]
            for path in filter(None, named):
                if self.guard.escape_by(tool, {"path": path}, self.tree):
                    return {"refusal": f"{path} is not available here"}
        return {}

    def keep_log(self) -> None:
        for database in (self.private.home / ".local/share/opencode").glob("opencode*.db"):
            for session in opencode_database.sessions_of(database):
                rows = opencode_database.export_session(database, session).decode()
                write_atomically(self.logs / f"{session}.jsonl", self.edit_request(rows))

    def edit_request(self, text: str) -> str:
        return _FOLDER_INSTRUCTIONS.sub("", text)

    def _model(self, url: str) -> dict[str, Any]:
        """Anthropic and OpenAI are reached as OpenCode's users reach them; any other by Chat Completions."""
        provider = self.provider(self.arm)
        entry: dict[str, Any] = {"options": {"baseURL": url, "apiKey": "none", "timeout": False}}
        if provider.api == "anthropic" or provider.is_home:
            name, model = str(provider.api), self.model.removeprefix(f"{provider.api}/")
        else:
            name, model = "compatible", self.model
            entry["npm"] = "@ai-sdk/openai-compatible"
        effort = {"effort" if name == "anthropic" else "reasoningEffort": self.arm.effort}
        entry["models"] = {model: {"options": effort} if self.arm.effort else {}}
        return {"model": f"{name}/{model}", "enabled_providers": [name], "provider": {name: entry}}

    def _permissions(self) -> dict[str, Any]:
        """The last rule that matches a call decides it. A tool that is denied is not offered at all."""
        rules: dict[str, Any] = {"*": "deny"}
        rules |= {own: "allow" for own, tool in opencode_log.TOOLS.items() if tool in self.tools}
        if "read" in rules:
            index = [path.relative_to(self.guard.tree) for path in self.guard.index_files]
            rules["read"] = {"*": "allow"} | {
                f"*{path}{below}": "deny" for path in index for below in ("", "/*")
            }
        return rules | ({f"{self.server.name}_*": "allow"} if self.server else {})


def _ripgrep() -> str:
    if found := shutil.which("rg"):
        return found
    raise BenchlibError("OpenCode needs ripgrep (rg) on PATH, or it would download a copy in every trial")
