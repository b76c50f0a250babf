import pytest

from benchlib.runners.prompts import build_prompt, check_prompts
from benchlib.study.languages import Tally
from benchlib.study.presets import Preset
from benchlib.study.run_folder import Manifest, Run
from benchlib.study.schema import Study
from benchlib.system.errors import BenchlibError

QUESTIONS = [{"id": "etag", "text": "What is {{ 7 * 7 }}?"}, {"id": "view", "text": "Who renders?"}]


def run_of(folder, arm=None, **settings):
    arms = {"plain": {}, "served": {"server": "atlas", **(arm or {})}}
    table = {"name": "s", "arms": arms, "targets": {"web": {"questions": QUESTIONS}}, **settings}
    preset = Preset(name="atlas", hints={"strategy": "Open {target} first.", "retry": "Read the schema."})
    return Run(folder, Manifest(study=Study.model_validate(table), presets={"served": preset}))


def prompt(run, arm, retry=None):
    return build_prompt(run, "web", arm, run.tasks("web")[0], retry)


def test_a_question_is_asked_as_typed_and_the_server_named_only_on_request(tmp_path):
    unnamed = run_of(tmp_path)
    assert prompt(unnamed, "served") == prompt(unnamed, "plain")
    assert prompt(unnamed, "plain").startswith("What is {{ 7 * 7 }}?\n")
    assert "file:line" in prompt(unnamed, "plain")
    named = run_of(tmp_path, name_server=True)
    assert "atlas" in prompt(named, "served")
    assert prompt(named, "plain") == prompt(unnamed, "plain")


def test_questions_asked_together_are_answered_under_headings(tmp_path):
    text = prompt(run_of(tmp_path, ask="together"), "plain")
    assert "view: Who renders?" in text
    assert "### etag:" in text


def test_a_language_prompt_has_the_budget_and_the_presets_hints(tmp_path):
    run = run_of(tmp_path, {"tools": [], "max_turns": 5, "max_server_calls": 3}, kind="languages")
    first, second = prompt(run, "served"), prompt(run, "served", Tally(12, high=2, zero_results=7))
    assert "5 turns and 3 server calls" in first
    assert "Open web first." in first
    assert second.startswith(first)
    assert "2 of 12 answers at HIGH, and 7 with zero" in second
    assert "Read the schema." in second
    assert "Read the schema." not in first + prompt(run, "plain", Tally(12))


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("Hello\r\n{{ questoin }}", r"mine.jinja:2: 'questoin' is undefined; .*questions"),
        ("Hello\n\n{% if %}", r"mine.jinja:3: "),
        ("{% if retry %}{{ retry.hihg }}{% endif %}", r"mine.jinja:1: .*hihg"),
    ],
)
def test_a_mistake_in_a_template_is_placed(tmp_path, template, message):
    (tmp_path / "data/prompts").mkdir(parents=True)
    (tmp_path / "data/prompts/mine.jinja").write_text(template, encoding="utf-16")
    with pytest.raises(BenchlibError, match=message):
        check_prompts(run_of(tmp_path, {"prompt": "mine"}))
