"""The proxy between Codex or OpenCode and the model, with the test in the agent's place."""

import json
from http import HTTPStatus

import pytest

from benchlib.agents import api_errors
from benchlib.agents.agent_trial import AgentTrial
from benchlib.agents.loopback import Reply, serve_bytes
from benchlib.agents.model_proxy import ModelProxy
from benchlib.agents.providers import Provider
from benchlib.runners.protocol import Assignment
from benchlib.servers.workspace import Workspace
from benchlib.study.run_folder import Manifest, Run
from benchlib.study.schema import Study
from benchlib.system.errors import BenchlibError


def stream(event):
    return Reply(HTTPStatus.OK, f"data: {json.dumps(event)}\n\n".encode(), "text/event-stream")


def failed(code):
    """The event repeats the request, whose words here are those of other errors."""
    echoed = {"instructions": "Mind the context window, and insufficient_quota.", "tools": ["x" * 1000]}
    return stream(
        {"type": "response.failed", "response": {"error": {"code": code, "message": "No."}} | echoed}
    )


def refused(status, **error):
    return Reply(HTTPStatus(status), json.dumps({"error": {"message": "No."} | error}).encode())


WHOLE = stream({"type": "response.completed", "response": {"usage": {"input_tokens": 9, "output_tokens": 1}}})


def ask(folder, first_reply, api="openai", **arm):
    """Gives the halt, what stops the run, and the headers of each request that reached the model."""
    received = []

    def model(path, headers, body):
        received.append({name.lower(): value for name, value in headers.items()})
        return WHOLE if received[1:] else first_reply

    study = Study.model_validate({"name": "test", "runner": "codex", "arms": {"one": arm}})
    run, workspace = Run(folder, Manifest(study=study)), Workspace("app", "one", folder, None)
    trial = AgentTrial(Assignment(run, study.arms["one"], None, "", workspace, folder))
    with serve_bytes(model) as url, trial.stack:
        trial.provider = lambda arm: Provider(api, url)
        proxy = ModelProxy(trial, str)
        proxy.answer("/responses", {"X-Team": "the agent's"}, b'{"model": "sonnet", "input": []}')
    return trial.limits.halted, proxy.stops_run, received


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr(api_errors, "FIRST_BACKOFF_S", 0.001)


@pytest.mark.parametrize(
    ("reply", "status"),
    [
        (failed("server_error"), None),
        (failed("rate_limit_exceeded"), None),
        (refused(429, code="rate_limit_exceeded", message="Over the usage limit; see billing."), None),
        (stream({"choices": [{"finish_reason": "error"}], "error": {"code": 502}}), None),
        (failed("context_length_exceeded"), "capped"),
        (failed("invalid_prompt"), "error"),
    ],
)
def test_the_errors_own_code_decides_whether_to_try_again(tmp_path, reply, status):
    halt, stops_run, received = ask(tmp_path, reply)
    assert (halt and halt.status, stops_run) == (status, None)
    assert len(received) == (1 if status else 2)


@pytest.mark.parametrize(
    ("reply", "advice"),
    [
        (refused(429, details={"error_code": "enforced_spend_limit_reached"}), "spend limit is reached"),
        (refused(429, code="project_spend_limit_exceeded"), "spend limit is reached"),
        (failed("organization_usage_limit_exceeded"), "spend limit is reached"),
        (failed("insufficient_quota"), "add credit"),
        (stream({"type": "error", "code": "credit_balance_exhausted", "message": "No."}), "add credit"),
    ],
)
def test_a_spent_account_stops_the_run_at_once(tmp_path, reply, advice):
    _, stops_run, received = ask(tmp_path, reply)
    assert advice in str(stops_run) and len(received) == 1


def test_a_reply_that_breaks_off_counts_towards_the_cap_on_cost(tmp_path):
    broken = stream({"type": "message_start", "message": {"usage": {"input_tokens": 100_000}}})
    halt, _, received = ask(tmp_path, broken, "anthropic", max_cost_usd=0.01)
    assert (halt.status, len(received)) == ("capped", 1)


@pytest.mark.parametrize("api", ["anthropic", "openai"])
def test_custom_headers_reach_their_own_companys_api(tmp_path, monkeypatch, api):
    monkeypatch.setenv("ANTHROPIC_CUSTOM_HEADERS", "x-team: anthropic\r\nX-Other: a:b\n")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Team:openai")
    monkeypatch.setenv("ANTHROPIC_AUTH_TOKEN", "invented-token")
    [headers] = ask(tmp_path, WHOLE, api)[2]
    only_anthropics = ("a:b", "Bearer invented-token") if api == "anthropic" else (None, None)
    assert (headers["x-team"], headers.get("x-other"), headers.get("authorization")) == (
        api,
        *only_anthropics,
    )


def test_a_bad_custom_header_is_named_and_not_quoted(monkeypatch):
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "x-key=invented-secret")
    with pytest.raises(BenchlibError, match="OPENAI_CUSTOM_HEADERS") as raised:
        Provider.of("openai", "http://127.0.0.1:9").check()
    assert "invented-secret" not in str(raised.value)
