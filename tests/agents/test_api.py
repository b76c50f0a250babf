import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from benchlib.agents import api_errors
from benchlib.agents.api_runner import ApiAgent
from benchlib.runners.limits import ANSWER_NOW
from benchlib.runners.protocol import Assignment
from benchlib.runners.throttle import Throttle
from benchlib.servers.workspace import Workspace
from benchlib.study.run_folder import TRANSCRIPT, Manifest, Run
from benchlib.study.schema import Study
from benchlib.system.errors import BenchlibError, RunStopped
from tests.support.api_rules import canonical
from tests.support.scripted_model import (
    EMPTY_BALANCE,
    KEY,
    MONTHLY_LIMIT,
    NO_RETENTION,
    OWN_LIMIT,
    TOKENS,
    Call,
    Reply,
    ScriptedModel,
    turns,
)

GREP = Call("Grep", {"pattern": "greet"})
# At the price below, a dollar.
A_DOLLAR = {"input_tokens": 1000}
PRICES = '[aliases]\ntest = "test-model"\n[models.test-model]\ninput = 1000\noutput = 0\n'


def keeps_calling(request):
    return Reply(calls=[GREP]) if request.may_call else "What I have."


@pytest.fixture
def model(monkeypatch):
    monkeypatch.setattr(api_errors, "FIRST_BACKOFF_S", 0.001)
    with ScriptedModel().in_environment(monkeypatch) as model:
        yield model


class Player:
    """Plays trials of an arm with no server, in a tree of one file."""

    def __init__(self, folder):
        self.folder = folder
        self.tree = folder / "tree"
        self.tree.mkdir()
        (self.tree / "app.py").write_text("def greet():\n    pass\n")
        (folder / "data").mkdir()
        (folder / "data/prices.toml").write_text(PRICES)

    def run(self, **settings):
        study = {"name": "test", "runner": "api", "arms": {"one": settings}}
        return Run(self.folder, Manifest(study=Study.model_validate(study)))

    def __call__(self, name="trial", allowance_usd=None, **settings):
        run = self.run(**settings)
        workspace = Workspace("app", "one", self.tree, None)
        prompt = f"Where is greet? ({name})"
        arm, folder = run.study.arms["one"], self.folder / name
        folder.mkdir(exist_ok=True)
        return ApiAgent.play(Assignment(run, arm, None, prompt, workspace, folder, allowance_usd))

    def records(self, name="trial"):
        return [json.loads(line) for line in (self.folder / name / TRANSCRIPT).read_text().splitlines()]

    def messages(self, name="trial"):
        return [record["message"] for record in self.records(name) if record["type"] == "assistant"]


@pytest.fixture
def play(tmp_path, model):
    return Player(tmp_path)


def test_the_transcript_holds_what_was_sent_and_is_written_as_it_happens(play, model):
    seen = []

    def script(request):
        seen.append(len(play.records()))
        return Reply("Looking.", [GREP], thinking="Hm.") if request.turn == 0 else "In app.py."

    model.script = script
    outcome = play()

    assert (outcome.status, outcome.reason, outcome.waited_s) == ("ok", None, 0)
    assert seen == [1, 3]
    assert [{key: got[key] for key in model.messages[0]} for got in play.messages()] == model.messages
    assert model.requests[1].results == ["Found 1 file\napp.py"]
    assert model.requests[1].body["messages"][1]["content"] == model.messages[0]["content"]


def test_settings_reach_the_request(play, model):
    play(model="test", effort="low", max_output_tokens=99, instructions="Be brief.", tools=["Read"])
    play("bare", caching=False, tools=[])

    given, bare = model.requests
    assert (given.body["model"], given.body["max_tokens"], given.tools) == ("test-model", 99, ["Read"])
    assert given.body["output_config"] == {"effort": "low"}
    assert given.body["cache_control"] == {"type": "ephemeral"}
    assert given.system.endswith("Be brief.")
    assert not {"tools", "cache_control", "output_config"} & set(bare.body)
    assert "no tools" in bare.system


def test_claude_md_is_given_only_when_asked_for_and_only_from_the_tree(play, model):
    (play.folder / "outside.md").write_text("Outside words.")
    (play.tree / "AGENTS.md").write_text("Imported words. @CLAUDE.md")
    (play.tree / "CLAUDE.md").write_text("Own words.\n@AGENTS.md @../outside.md")
    play()
    play("kept", keep_claude_md=True)

    without, kept = (request.system for request in model.requests)
    assert "words" not in without
    assert "Own words." in kept and "Imported words." in kept and "Outside words." not in kept


def test_an_agent_out_of_turns_is_asked_for_its_answers(play, model):
    model.script = keeps_calling
    outcome = play(max_turns=2)

    assert (outcome.status, outcome.reason) == ("capped", "max_turns (2) was reached")
    assert [request.may_call for request in model.requests] == [True, True, False]
    assert play.messages()[-1]["content"][-1] == {"type": "text", "text": "What I have."}


def test_an_agent_that_will_not_answer_is_told_twice_and_stopped(play, model):
    model.script = Reply(calls=[GREP])
    outcome = play(max_turns=1)

    assert (outcome.status, len(model.log)) == ("capped", 3)
    assert outcome.reason == "max_turns (1) was reached, and the agent would not answer"
    assert ["not made" in result for result in model.requests[-1].results] == [False, True]


@pytest.mark.parametrize("limit", [{"max_calls": 3}, {"max_turns": 3}])
def test_reaching_a_limit_adds_only_the_notice_to_the_bill(play, model, limit):
    (play.tree / "long.py").write_text("print('a line of source')\n" * 2000)
    model.script = turns(*[Reply(calls=[Call("Read", {"file_path": "long.py"})])] * 3, "Here.")
    assert (play("free").status, play("held", **limit).status) == ("ok", "capped")

    free, held = ([message["usage"] for message in play.messages(name)] for name in ("free", "held"))
    notice = len(canonical({"type": "text", "text": ANSWER_NOW})) // 4
    extra = {name: held[-1][name] - free[-1][name] for name in TOKENS}
    assert held[:-1] == free[:-1]
    assert extra == dict.fromkeys(TOKENS, 0) | {"cache_creation_input_tokens": notice}
    assert held[-1]["cache_read_input_tokens"] > 30_000


def test_a_turn_with_many_calls_keeps_the_cache(play, model):
    model.script = turns(Reply(calls=[GREP] * 15), "Here.")
    play(instructions="Long instructions. " * 500)
    first, second = (message["usage"] for message in model.messages)
    assert second["cache_read_input_tokens"] == first["cache_creation_input_tokens"] > 0


def test_by_default_a_model_has_room_to_think(play, model):
    model.script = Reply("Here.", thinking_tokens=40_000)
    assert play().status == "ok"
    assert play("low", max_output_tokens=16_000).reason == "a reply reached max_output_tokens (16000)"


def test_an_answer_in_the_last_turn_is_not_capped(play, model):
    model.script = turns(Reply(calls=[GREP]), "Here.")
    assert play(max_turns=2).status == "ok"


def test_calls_past_the_budget_are_not_made_and_an_unknown_tool_counts(play, model):
    model.script = turns(Reply(calls=[Call("Invented"), GREP, GREP]), "What I have.")
    outcome = play(max_calls=2)

    assert (outcome.status, outcome.reason) == ("capped", "max_calls (2) was reached")
    unknown, made, refused = model.requests[1].results
    assert "No such tool" in unknown and "app.py" in made and "not made" in refused
    assert not model.requests[1].may_call


def test_a_denied_tool_makes_the_trial_invalid_and_is_not_run(play, model):
    model.script = turns(Reply(calls=[GREP]), "Here.")
    outcome = play(tools=["Read"])

    assert outcome.status == "invalid"
    assert "Grep" in outcome.reason
    assert len(play.records()) == 2


@pytest.mark.parametrize(
    ("reply", "status", "words"),
    [
        (Reply("Half", stop_reason="max_tokens"), "capped", "max_output_tokens"),
        (Reply("Half", stop_reason="model_context_window_exceeded"), "capped", "context"),
        (Reply(error=(400, "invalid_request_error", "prompt is too long: 9 > 8")), "capped", "context"),
        (Reply("No.", refusal="cyber"), "error", "refused to go on (cyber)"),
        (Reply(error=413), "capped", "413: Request exceeds the maximum size"),
        (Reply(error=500, headers={"x-should-retry": "false"}), "error", "500"),
        (Reply("Half", cut="error", stream_error=400), "error", "invalid_request_error"),
        (Reply(error=(400, "invalid_request_error", f"odd {KEY}")), "error", "400: odd ***"),
    ],
)
def test_other_endings(play, model, reply, status, words):
    model.script = reply
    outcome = play()
    assert outcome.status == status
    assert words in outcome.reason
    assert len(model.log) == 1


def test_a_reply_that_never_comes_is_held_to_the_time_limit(play, model):
    released = threading.Event()
    model.script = lambda request: released.wait() and "Late."
    outcome = play(max_seconds=0.2)
    released.set()

    assert (outcome.status, outcome.reason) == ("capped", "max_seconds (0.2) was reached")


@pytest.mark.parametrize(
    ("limits", "status", "requests"),
    [
        ({"max_cost_usd": 2.5}, "capped", 3),
        ({"max_cost_usd": 2.5, "allowance_usd": 2.5}, "capped", 3),
        ({"max_cost_usd": 9, "allowance_usd": 1.5}, "incomplete", 2),
        ({"allowance_usd": 0}, "incomplete", 0),
    ],
)
@pytest.mark.parametrize("cut", [False, True])
def test_spending_overshoots_by_at_most_one_request(play, model, limits, status, requests, cut):
    model.script = Reply(calls=[GREP], usage=A_DOLLAR, cut=cut)
    assert play(model="test", **limits).status == status
    assert len(model.log) == requests


def test_a_model_with_no_price_runs_only_without_a_budget(play, model):
    with pytest.raises(RunStopped, match="no price"):
        play(model="unheard-of", allowance_usd=5)
    assert not model.log
    assert play(model="unheard-of").status == "ok"


@pytest.mark.parametrize(
    ("reply", "words"),
    [
        (Reply(error=401), "ANTHROPIC_API_KEY"),
        (Reply(error=EMPTY_BALANCE), "add credit"),
        (Reply(error=MONTHLY_LIMIT), "spend limit is reached"),
        (Reply("Half", cut="error", stream_error=MONTHLY_LIMIT), "spend limit is reached"),
        (Reply(error=OWN_LIMIT), "spend limit is reached"),
        (Reply(error=NO_RETENTION), "choose another model"),
        (Reply(error=404), "model's name"),
        (Reply(error=429, retry_after=7200), "in 2.0 hours"),
    ],
)
def test_what_only_the_user_can_mend_stops_the_run_at_once(play, model, reply, words):
    model.script = reply
    with pytest.raises(RunStopped, match=words):
        play()
    assert len(model.log) == 1


@pytest.mark.parametrize(
    ("settings", "advice"),
    [
        ({"model": "claude-haiku-4-5", "effort": "low"}, "remove `effort`"),
        ({"model": "claude-haiku-4-5", "max_output_tokens": 100_000}, "lower max_output_tokens"),
    ],
)
def test_a_setting_that_the_model_refuses_stops_the_run(play, model, settings, advice):
    with pytest.raises(RunStopped, match=advice):
        play(**settings)
    assert model.broken_rules.pop() and len(model.log) == 1


def test_a_key_that_needs_a_workspace_stops_the_run_until_the_header_is_given(play, model, monkeypatch):
    model.workspace = "wrkspc_1"
    with pytest.raises(RunStopped, match="ANTHROPIC_CUSTOM_HEADERS"):
        play()
    monkeypatch.setenv("ANTHROPIC_CUSTOM_HEADERS", "anthropic-workspace-id: wrkspc_1")
    assert play("again").status == "ok"


def test_a_passing_rate_limit_that_speaks_of_billing_is_retried(play, model):
    passing = Reply(error=(429, "rate_limit_error", "Over your usage limit for this minute; see billing."))
    model.script = lambda request: passing if request.attempt == 1 else "Here."
    assert play().status == "ok"


def test_retries_are_limited(play, model):
    model.script = Reply(error=529)
    outcome = play(retries=2)
    assert outcome.status == "error"
    assert "529: Overloaded (tried 3 times)" in outcome.reason


def test_a_rate_limit_pauses_the_whole_run_and_the_wait_is_not_the_trials_time(play, model):
    model.script = lambda request: Reply(error=429, retry_after=0.3) if request.attempt == 1 else "Here."
    started = time.time()
    outcome = play()

    assert outcome.status == "ok"
    assert outcome.waited_s >= 0.3
    assert outcome.duration_s + outcome.waited_s <= time.time() - started
    assert float((play.run().scratch / "paused-until").read_text()) >= started + 0.3


def test_an_agent_sends_nothing_while_another_has_paused_the_run(play, model):
    throttle = Throttle(play.run().scratch)
    model.script = lambda request: f"{throttle.remaining()}"
    throttle.pause(0.5)
    throttle.pause(0)
    play()
    assert model.messages[0]["content"][-1]["text"] == "0.0"


@pytest.mark.slow
def test_with_a_fifth_of_requests_failing_every_trial_ends_and_the_totals_are_right(play, model):
    faults = [{"error": 429}, {"error": 529}, {"cut": True}, {"cut": "error"}, {"cut": "quiet"}]
    good = turns(*[Reply(calls=[GREP])] * 3, Reply("In app.py."))

    def script(request):
        is_fault = request.number % 5 == 0
        return Reply("Broken\nwords", **faults[request.number // 5 % 5]) if is_fault else good(request)

    model.script = script
    names = [f"trial-{number}" for number in range(27)]
    with ThreadPoolExecutor(9) as pool:
        outcomes = list(pool.map(play, names))

    assert {outcome.status for outcome in outcomes} == {"ok"}
    assert (len(model.messages), len(model.log)) == (108, 134)
    messages = [message for name in names for message in play.messages(name)]
    assert {name: sum(message["usage"][name] for message in messages) for name in TOKENS} == model.totals()
    assert "Broken" not in json.dumps(messages)


def test_check_finds_a_missing_key_a_bad_address_and_an_unknown_tool(play, monkeypatch):
    ApiAgent.check(play.run(tools=["Read", "Agent"]))
    with pytest.raises(BenchlibError, match='no tool grep; did you mean "Grep"'):
        ApiAgent.check(play.run(tools=["grep"]))
    with pytest.raises(BenchlibError, match="should be like http"):
        ApiAgent.check(play.run(base_url="localhost:8080"))
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    ApiAgent.check(play.run())
    monkeypatch.delenv("ANTHROPIC_BASE_URL")
    with pytest.raises(BenchlibError, match="ANTHROPIC_API_KEY is not set"):
        ApiAgent.check(play.run())


def test_no_profile_on_disk_is_read(play, model, monkeypatch):
    model.key = None
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    monkeypatch.setenv("ANTHROPIC_CONFIG_DIR", str(play.folder / "absent"))
    monkeypatch.setenv("ANTHROPIC_PROFILE", "absent")
    assert play().status == "ok"
    assert model.requests[0].headers["authorization"] == "Bearer no-key"
