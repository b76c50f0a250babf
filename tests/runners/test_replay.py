from pathlib import Path

import pytest

import benchlib
from benchlib.running.plan import make_plan
from benchlib.servers.server import Server
from benchlib.structure.probing import ask
from benchlib.study.presets import Preset
from benchlib.study.questions import Place
from benchlib.system.errors import BenchlibError
from tests.support.shop import ADD_TAX, QUESTIONS, TOY_PROBES, question, shop_study, with_probes
from tests.support.studies import run_in_process, toy_study
from tests.support.toy_server import toy_arm


@pytest.fixture
def starts(monkeypatch):
    """The servers that trials start; indexing connects cold."""
    started, connect = [], Server.connect

    def counting(self, *arguments, warm=True, **options):
        started.extend([self] * warm)
        return connect(self, *arguments, warm=warm, **options)

    monkeypatch.setattr(Server, "connect", counting)
    return started


def play(folder, arm, questions):
    return benchlib.load(run_in_process(shop_study(folder, {"toy": arm}, questions), folder / "run").folder)


def definition_of(symbol):
    return question("definition", ADD_TAX | {"symbol": symbol}, ADD_TAX) | {"id": symbol}


def test_queries_then_calls_in_order_on_a_fresh_connection_each(tmp_path, starts):
    call = {"tool": "lookup", "arguments": {"query": "{target}"}}
    questions = [
        {"id": "both", "text": "?", "queries": ["math", "{tree}"], "calls": [call]},
        {"id": "call", "text": "?", "calls": [call, {"tool": "absent"}]},
        {"id": "text", "text": "Basket"},
    ]
    results = play(tmp_path, toy_arm(tmp_path), questions)
    sent = {
        task: [call.input.get("query") for call in results.timeline(trial).calls]
        for task, trial in results.trials.select("task", "trial").iter_rows()
    }
    assert sent == {"both": ["math", "{tree}", "shop"], "call": ["shop", None], "text": ["Basket"]}
    # The tour starts one more.
    assert len(starts) == 3 + 1
    assert (results.trials["status"].to_list(), results.calls["is_error"].sum()) == (["ok"] * 3, 1)
    assert results.trials["duration_s"].sum() == pytest.approx(results.calls["duration_s"].sum(), abs=1e-4)


@pytest.mark.parametrize(("reuse", "servers"), [("true", 1), ("false", 2 + 1)])
def test_questions_share_a_server_only_where_the_probe_allows(tmp_path, starts, reuse, servers):
    arm = with_probes(toy_arm(tmp_path), TOY_PROBES.replace("true", reuse))
    assert play(tmp_path, arm, QUESTIONS).trials["recall"].drop_nulls().to_list() == [1, 1]
    assert len(starts) == servers


@pytest.mark.parametrize(
    ("word", "cause"), [("die", "out of luck"), ("hang", "did not answer lookup in 3 s")]
)
@pytest.mark.slow
def test_a_dead_or_hung_server_costs_one_trial(tmp_path, word, cause):
    arm = with_probes(toy_arm(tmp_path), "call_timeout_s = 3\n" + TOY_PROBES)
    trials = play(tmp_path, arm, [definition_of(word), definition_of("add_tax")]).trials
    failed, after = (trials.filter(task=task).row(0, named=True) for task in (word, "add_tax"))
    assert (failed["status"], failed["recall"], after["status"], after["recall"]) == ("error", None, "ok", 1)
    assert cause in failed["reason"]


def test_a_preset_that_names_a_missing_tool_is_an_error_not_a_miss(tmp_path):
    arm = with_probes(toy_arm(tmp_path), TOY_PROBES.replace("lookup", "look_up"))
    row = play(tmp_path, arm, QUESTIONS[:1]).trials.row(0, named=True)
    assert (row["status"], row["recall"]) == ("error", None)
    assert 'did you mean "lookup"' in row["reason"]


def test_what_replay_cannot_send_is_refused_before_the_run(tmp_path):
    toy, written = toy_arm(tmp_path), [{"id": "q", "text": "?"}]
    preset = Path(toy["server"])
    preset.write_text(preset.read_text().replace("query = { tool", "# { tool"))
    for arm, questions, message in (
        ({}, written, "has no server"),
        (toy, written, "has no `query`"),
        (toy, "mined", r"has no \[probe\] table"),
    ):
        with pytest.raises(BenchlibError, match=message):
            make_plan(shop_study(tmp_path, {"a": arm}, questions, name="refused"))


@pytest.mark.parametrize(("unless", "symbols"), [(None, ["outline"]), ("outline", ["body"])])
def test_a_partial_answer_leads_to_the_next_call(unless, symbols):
    calls = [{"tool": "outline"}, {"tool": "body"}]
    probe = {"calls": calls, "read": [{"pattern": "(?P<symbol>.+)"}], "unless": unless}
    hits = ask(
        Preset(name="p", probe={"source": probe}), "source", Place(path="a"), lambda call, _: call.tool, ""
    )
    assert [hit.symbol for hit in hits] == symbols


@pytest.mark.parametrize(
    ("definitions", "sent"),
    [
        ("b.py B.f\na.py f2\na.py A.f", ["by-name f", "find f", "by-name A.f"]),
        ("b.py B.f", ["by-name f", "find f"]),
    ],
)
def test_a_later_call_takes_what_the_definition_probe_found(definitions, sent):
    read = [{"pattern": r"(?P<path>\S+) (?P<symbol>\S+)"}]
    calls = {
        "definition": [{"tool": "find", "arguments": {"name": "{symbol}"}}],
        "callers": [
            {"tool": "by-name", "arguments": {"name": name}} for name in ("{symbol}", "{found_symbol}")
        ],
    }
    preset = Preset(name="p", probe={kind: {"calls": each, "read": read} for kind, each in calls.items()})
    made = []

    def send(call, values):
        made.append(f"{call.tool} {call.arguments['name'].format(**values)}")
        return {"find f": definitions, "by-name A.f": "c.py caller"}.get(made[-1], "")

    hits = ask(preset, "callers", Place(path="a.py", symbol="f"), send, "/tree")
    assert (made, [hit.symbol for hit in hits]) == (sent, ["caller"] * (len(sent) == 3))


def test_an_arm_whose_responses_show_no_source_is_doubted(tmp_path):
    results = benchlib.load(
        run_in_process(toy_study(tmp_path, queries=["environment"]), tmp_path / "run").folder
    )
    assert results.trials["answers_missed"].to_list() == [1, 1]
    assert results.problems["message"].str.extract(r"response of arm (\w+)").to_list() == ["baseline", "new"]
