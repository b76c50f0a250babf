"""The judge as a session of headless Claude Code, which a subscription can pay for."""

from pathlib import Path

from benchlib.parsers.transcripts.files import find_logs
from benchlib.parsers.transcripts.prices import load_prices
from benchlib.parsers.transcripts.timeline import read_timeline
from benchlib.parsers.transcripts.totals import spending_of
from benchlib.runners.api.agent_loop import Ending
from benchlib.runners.claude_code import headless
from benchlib.runners.claude_code.login import find_login, find_program
from benchlib.runners.protocol import Assignment
from benchlib.setup.workspace import Workspace
from benchlib.study.questions import Task
from benchlib.study.run import Run
from benchlib.study.schema import Arm


def check_client(run: Run, base_url: str | None) -> None:
    find_program(run.study.claude)
    find_login(run.study.claude, base_url)


def converse(
    run: Run, agent: Arm, prompt: str, tree: Path, folder: Path, allowance_usd: float | None
) -> Ending:
    workspace = Workspace("judge", "judge", tree, None)
    outcome = headless.play(
        Assignment(run, agent, Task("judge", ()), prompt, workspace, folder, allowance_usd)
    )
    timeline = read_timeline(find_logs(folder))
    return Ending(outcome, timeline.final_text, spending_of(timeline, load_prices(run.folder)).cost_usd)
