"""One study with several agents, each compared with itself."""

import os
import subprocess
import tomllib

import polars as pl
import pytest

import benchlib
from benchlib.gating.comparison import changes
from benchlib.runners.protocol import check_runners, runner_named
from benchlib.running.plan import make_plan
from benchlib.running.preview import preview
from benchlib.study.loading import read_study
from benchlib.study.run_folder import Run
from benchlib.system import resources
from benchlib.system.errors import BenchlibError
from tests.support import scripted_openai
from tests.support.agent_trials import FILES, agent_program, calling
from tests.support.claude_code import claude_program
from tests.support.processes import descendants, is_alive, wait_for
from tests.support.scripted_model import Reply, ScriptedModel, turns
from tests.support.studies import benchlib_command, command_line, write_files, write_study

PAIRS = {f"{agent}-with-server": agent for agent in ("claude-code", "codex", "opencode")}


def baselines(arms, **settings):
    study = read_study({"name": "test", "runner": "api", "arms": arms, **settings}).study
    return {arm: study.baseline_of(arm) for arm in arms}


def test_each_arm_has_the_baseline_of_its_runner_unless_it_names_one():
    codex = {"runner": "codex"}
    assert baselines({"a": {}, "b": {}, "c": codex, "d": codex}) == {"a": "a", "b": "a", "c": "c", "d": "c"}
    assert baselines({"a": {}, "c": codex, "d": codex}, baseline="d") == {"a": "d", "c": "d", "d": "d"}
    assert baselines({"a": {}, "c": codex}) == {"a": "a", "c": "a"}
    assert baselines({"a": {}, "b": {}, "c": {"baseline": "b"}}) == {"a": "a", "b": "b", "c": "b"}


def test_replay_is_neither_mixed_with_agents_nor_overruled_by_them():
    with pytest.raises(BenchlibError, match="give plain a runner"):
        read_study({"name": "test", "arms": {"plain": {}, "agent": {"runner": "codex"}}})
    with pytest.raises(BenchlibError, match="name their own runners"):
        make_plan("agents", runner="replay")


def test_the_preview_names_each_provider_and_what_is_checked_afterwards(monkeypatch):
    monkeypatch.delenv("ANTHROPIC_BASE_URL")
    monkeypatch.delenv("OPENAI_BASE_URL")
    shown = preview(make_plan("agents"))
    assert "sent to: https://api.anthropic.com, https://api.openai.com/v1\n" in shown
    assert shown.count("checked afterwards") == 2 and shown.count("(baseline)") == 3
    assert "Most it can cost: $36.00" in shown


@pytest.mark.parametrize(
    ("arm", "message"),
    [
        ({}, "OpenAI does not serve sonnet"),
        ({"model": "gpt-5.5"}, "OPENAI_API_KEY is not set"),
        ({"base_url": "localhost:11434"}, "should be like http://host:port/v1"),
        ({"base_url": "http://127.0.0.1:9", "tools": ["Raed"]}, 'cannot be given Raed; did you mean "Read"'),
    ],
)
def test_mistakes_are_found_before_anything_is_spent(tmp_path, monkeypatch, arm, message):
    monkeypatch.delenv("OPENAI_BASE_URL")
    monkeypatch.setattr("shutil.which", lambda name: f"/bin/{name}")
    target = {"source": str(tmp_path), "questions": [{"id": "q", "text": "?"}]}
    plan = make_plan({"name": "test", "runner": "codex", "arms": {"a": arm}, "targets": {"t": target}})
    with pytest.raises(BenchlibError, match=message):
        check_runners(Run(tmp_path, plan.manifest))


@pytest.mark.slow
@pytest.mark.parametrize("runner", ["codex", "opencode"])
def test_doctor_finds_the_program_or_says_how_to_install_it(monkeypatch, tmp_path, runner):
    monkeypatch.setenv("PATH", f"{agent_program(runner).parent}:{os.environ['PATH']}")
    program, key = runner_named(runner).doctor()
    assert program.ok and "tested with" not in program.text and "not contacted" in key.text
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "npm install -g" in runner_named(runner).doctor()[0].text


def claude_script(request):
    explore = next((tool for tool in request.tools if tool.endswith("codegraph_explore")), None)
    grep = next(tool for tool in request.tools if tool.lower() == "grep")
    return turns(calling(explore, query="greet") if explore else calling(grep, pattern="greet"), "app.py")(
        request
    )


def codex_script(request):
    explore = 'text(await tools.mcp__codegraph__codegraph_explore({query: "greet"}))'
    grep = 'text(await tools.exec_command({cmd: "rg greet ."}))'
    return turns(calling("exec", explore if "mcp__codegraph" in request.text else grep), "app.py")(request)


@pytest.mark.slow
def test_the_shipped_study_survives_a_kill_and_compares_each_agent_with_itself(tmp_path):
    study = tomllib.loads(resources.named("agents", "studies").read_text())
    questions = [{"id": "q", "text": "Where is greet?", "answer": ["app.py"]}]
    source = str(write_files(tmp_path / "app", FILES))
    study |= {"repeats": 1, "targets": {"app": {"source": source, "questions": questions}}}
    study["bars"] = [{"name": "uses it", "arm": "codex-with-server", "metric": "searches", "rule": "median"}]
    out = tmp_path / "run"
    arguments = ("run", write_study(tmp_path, study), "--out", out, "--max-cost", 10)
    programs = (claude_program(), agent_program("codex"), agent_program("opencode"))
    stalled = []

    def stalling(script):
        """Once two trials are stored, Codex or OpenCode is left waiting for its second reply."""

        def answer(request):
            is_due = len(list(out.glob("trials/*/*/*/*/trial.json"))) >= 2 and request.turn == 1
            if is_due and not stalled and "Grep" not in request.tools:
                stalled.append(request)
                return Reply(error=500, delay_s=5)
            return script(request)

        return answer

    with (
        ScriptedModel(stalling(claude_script)) as claude,
        scripted_openai.ScriptedOpenAI(stalling(codex_script)) as openai,
    ):
        env = os.environ | claude.environment | {"OPENAI_BASE_URL": openai.url, "OPENAI_API_KEY": openai.key}
        env["PATH"] = ":".join([*(str(program.parent) for program in programs), env["PATH"]])
        with subprocess.Popen(command_line(*arguments), env=env, stdin=subprocess.DEVNULL) as process:
            wait_for(lambda: stalled or process.poll() is not None, timeout_s=500)
            started = descendants(process.pid)
            process.kill()
        stored = {path: path.read_bytes() for path in out.glob("trials/*/*/*/*/trial.json")}
        done = benchlib_command(*arguments, env=env)

    assert done.returncode == 0, done.stderr
    assert stalled and not any(map(is_alive, started))
    assert all(path.read_bytes() == content for path, content in stored.items())
    results = benchlib.load(out)
    counted, interrupted = (results.trials.filter(pl.col("counted") == flag) for flag in (True, False))
    assert sorted(counted["arm"]) == sorted(study["arms"]) and set(counted["status"]) == {"ok"}
    # Six trials of two requests, and only the interrupted one's first and stalled requests besides.
    assert (interrupted.height, len(claude.requests) + len(openai.requests) - 12) in ((1, 1), (1, 2))
    billed = claude.totals()["output_tokens"] + openai.totals()["output_tokens"]
    assert results.trials["output_tokens"].sum() == billed
    assert set(counted.filter(pl.col("server_calls") == 1)["arm"]) == set(PAIRS)
    compared = changes(results, "tokens").filter(pl.col("target").is_null())
    assert dict(compared.select("arm", "baseline").iter_rows()) == PAIRS
    report = (out / "reports" / "report.md").read_text()
    assert all(f"{agent} answered" in report for agent in ("Claude Code", "Codex", "OpenCode"))
