"""What ends every free report: the command that asks whether the server helps an agent."""

import re
import shlex

from benchlib.frames.results import Results
from benchlib.pages.privacy import is_local
from benchlib.pages.text import Rich, code_block, say, stack
from benchlib.study.call_lines import call_line
from benchlib.study.presets import BASELINES
from benchlib.study.schema import Arm, Target
from benchlib.system import resources
from benchlib.system.withholding import WITHHELD

BUDGET_USD = 50
_MOST_COMMANDS = 4
_PLACEHOLDERS = {"--server": "SERVER", "--checkout": "DIR", "--index": "COMMAND", "--build": "COMMAND"}
# Any absolute or relative path, and a file's name.
_PATH = re.compile(r"(^|[\s='\"])(/|~|\.\.?/|[A-Z]:\\)|\.(toml|json)\b")


def agent_command(results: Results, public: bool) -> Rich:
    """Nothing for results that compare agents already."""
    study = results.run.study if results.run else None
    if results.trials["arm"].drop_nulls().n_unique() > 1 and study is None:
        return stack()
    if study and study.uses_model:
        return stack()
    if study:
        arms = [
            arm for name, arm in study.arms.items() if study.kind != "ab" or study.baseline_of(name) != name
        ]
        arms = [arm for arm in arms or study.arms.values() if arm.has_server]
        arms = [arm for arm in arms if arm.server not in BASELINES] or arms
    else:
        shipped = resources.available("servers")
        arms = [Arm(server=name) for name in results.calls["server"].unique().sort() if name in shipped]
    targets = list(study.targets.values()) if study else []
    # A study of many repositories says nothing of which one the reader works in.
    target = targets[0] if len({each.source for each in targets}) == 1 else Target()
    lines = dict.fromkeys(_command(target, arm, public) for arm in arms or [Arm()])
    return stack(
        say("Only a run with agents says whether a server helps one. To find out, within a budget:"),
        code_block("\n".join(list(lines)[:_MOST_COMMANDS]), "sh"),
    )


def _command(target: Target, arm: Arm, public: bool) -> str:
    source = re.sub(r"(?<=://)(?!git@)[^/]*@|(?<=\w)\?.*", "", target.source or ".")
    server = arm.url or arm.server or shlex.join(arm.command or ["SERVER"])
    given = [
        ("--server", f"{server}@{arm.version}" if arm.version else server),
        ("--checkout", arm.checkout),
        *(("--build", shlex.join(words)) for words in arm.build),
        *(("--index", shlex.join(words)) for words in arm.index),
        *(("--index-call", call_line(call)) for call in arm.index_calls),
        ("--subfolder", target.subfolder),
        *(("--exclude", glob) for glob in target.mining.exclude),
    ]
    words = ["benchlib", "ab", "." if public and is_local(source) else source]
    for flag, value in given:
        is_private = public and flag not in ("--subfolder", "--exclude") and _PATH.search(value or "")
        if value:
            words += [
                flag,
                _PLACEHOLDERS.get(flag, "CALL") if is_private else WITHHELD.sub("YOUR_VALUE", value),
            ]
    return shlex.join([*words, "--base", "none", "--max-cost", str(BUDGET_USD)])
