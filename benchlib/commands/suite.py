"""Making a regression suite from logs."""

import shlex
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from benchlib.commands import options
from benchlib.system.errors import BenchlibError

_PRIVACY = "This study holds the queries that were sent in your sessions. Read it before you share it."


def suite_command(
    logs: Annotated[list[Path], Argument(metavar="LOGS...", help="Agents' logs, or folders of them.")],
    tree: Annotated[Path, Option(metavar="DIR", help="The source that the agents worked in.")],
    server: Annotated[str, Option(metavar="S", help=options.SERVER_HELP)],
    out: Annotated[Path, Option(metavar="FILE", help="The new study's file.")] = Path("suite.toml"),
    logged_as: Annotated[
        str | None, Option(metavar="NAME", help="The server's name in the logs, if it is another.")
    ] = None,
    index: options.Index = None,
    index_call: options.IndexCall = None,
) -> None:
    """Turn the server calls in real sessions into a regression suite that replays for free."""
    import tomli_w

    from benchlib.commands.server_options import one_server
    from benchlib.commands.support.suites import suite_from_logs
    from benchlib.running.plan import make_plan
    from benchlib.study.answer_keys import answer_lines
    from benchlib.study.bars import answer_bars, history_bars
    from benchlib.study.sources import parse_source
    from benchlib.system.environment import scrub
    from benchlib.system.files import user_path, write_atomically

    out, tree, logs = user_path(out), user_path(tree).resolve(), [user_path(path) for path in logs]
    if out.exists():
        raise BenchlibError(f"{out} exists; choose a new file with --out")
    if missing := [path for path in logs if not path.exists()]:
        raise BenchlibError(f"{missing[0]}: no such file or folder")
    arm = _from_anywhere(one_server(server, None, index, index_call))
    target: dict[str, Any] = {"source": str(tree), "questions": [{"id": "q", "text": "A placeholder"}]}
    name = parse_source(str(tree)).name
    plan = make_plan({"name": name, "arms": {"new": arm}, "targets": {name: target}}, index_only=True)
    arm = plan.source.table["arms"]["new"]
    suite = suite_from_logs(logs, tree, plan.manifest.presets["new"], logged_as)

    answers = [entry for question in suite.questions for entry in question["answer"]]
    recall, size = history_bars()
    commit, version = _commit_of(tree), plan.study.arms["new"].version
    study = {
        "description": "Calls from real sessions. The answers are what the agent went on to read or cite.",
        "same_build": True,
        "arms": {"baseline": arm | ({"version": version} if version else {}), "new": arm},
        "bars": [*answer_bars(answers, with_agents=False)[:1], *[recall] * bool(answer_lines(answers)), size],
        "targets": {name: target | ({"ref": commit} if commit else {}) | {"questions": suite.questions}},
    }
    write_atomically(out, scrub(f"# {_PRIVACY}\n{tomli_w.dumps(study)}"))

    calls = sum(len(question["calls"]) for question in suite.questions)
    answered = sum(bool(question["answer"]) for question in suite.questions)
    print(f"Wrote {out}. Questions: {len(suite.questions)} (with an answer: {answered}). Calls: {calls}.")
    for reason, count in suite.left_out.items():
        print(f"Calls left out, as they {reason}: {count}")
    if not commit:
        print("The tree is not pinned to a commit, so its answers' line numbers will drift as you edit it.")
    print(f"{_PRIVACY}\n\nTest a build with: benchlib run {shlex.quote(str(out))} --server NEW --gate")


def _from_anywhere(arm: dict[str, Any]) -> dict[str, Any]:
    """A study's paths start from its own folder, which need not be this one."""
    from benchlib.study.one_line import read_one_line, split_command
    from benchlib.study.own_code import anchored_command

    def anchored(command: str) -> str:
        return shlex.join(anchored_command(split_command(command), Path.cwd()))

    line = read_one_line(arm["server"], Path.cwd())
    is_command = line and line.words and not arm["server"].startswith("/")
    server = anchored(arm["server"]) if is_command else arm["server"]
    return arm | {"server": server} | ({"index": list(map(anchored, arm["index"]))} if "index" in arm else {})


def _commit_of(tree: Path) -> str | None:
    """None unless the tree is a git repository whose files are all as they were committed."""
    from benchlib.trees.git import git, resolve

    try:
        is_clean = (tree / ".git").exists() and not git("diff", "HEAD", "--name-only", what="git", cwd=tree)
        return resolve(str(tree), "HEAD") if is_clean else None
    except BenchlibError:
        return None
