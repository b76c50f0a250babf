"""A trial in which the agent writes: its own tree and index before it, and the verdict of its tests after."""

from dataclasses import replace

from benchlib.runners.protocol import Assignment, runner_named
from benchlib.servers.workspace import fill, index_files
from benchlib.study.records import Outcome
from benchlib.study.runner_table import RUNNERS, WRITING_TOOLS
from benchlib.system.errors import BenchlibError, RunStopped
from benchlib.tasks.task_kind import kind_of
from benchlib.trees.git import start_repository
from benchlib.trees.pinned import task_tree


def play_trial(assignment: Assignment) -> Outcome:
    arm = assignment.arm
    if kind_of(assignment.task.questions[0]).writes:
        return _play_in_own_tree(assignment)
    if assignment.run.study.writes:
        # The study's other targets have no sandbox.
        usual = RUNNERS[arm.runner].default_tools
        tools = [tool for tool in arm.tools or () if tool in usual or not tool.startswith(WRITING_TOOLS)]
        assignment = replace(assignment, arm=arm.model_copy(update={"tools": tools}))
    return runner_named(arm.runner).play(assignment)


def _play_in_own_tree(assignment: Assignment) -> Outcome:
    """The workspace is still empty. The runner's clock starts after it is filled and indexed."""
    run, workspace, (question,) = assignment.run, assignment.workspace, assignment.task.questions
    target, kind, tree = run.study.targets[workspace.target], kind_of(question), workspace.tree
    fill(run, workspace, task_tree(run, workspace.target, question.commit))
    sandbox = kind.furnish(target, question, tree, tree.parent / "scratch")
    index = sorted(index_files(run))
    start_repository(tree, index)
    hidden = [run.folder.resolve(), *(tree / name for name in index)]
    # Programs outside the sandbox run git there, and its settings can name commands.
    readable = [*sandbox.readable, tree / ".git"]
    sandbox = replace(sandbox, readable=readable, hidden=[*sandbox.hidden, *hidden])
    confined = replace(assignment, workspace=replace(workspace, sandbox=sandbox))
    outcome = runner_named(assignment.arm.runner).play(confined)
    if outcome.status in ("ok", "capped"):
        try:
            kind.finish(target, question, tree, assignment.folder, [".git", *index])
        except RunStopped:
            raise
        except BenchlibError as error:
            outcome.status, outcome.reason = "error", str(error)
    return outcome
