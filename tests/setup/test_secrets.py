import pytest

from benchlib.execution.plan import make_plan
from benchlib.setup.environment import expand, scrub, user_environment
from benchlib.study.errors import BenchlibError
from tests.support.scripted_model import KEY
from tests.support.studies import toy_study


def test_a_secret_with_a_line_end_is_hidden_without_it_too(monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", f"{KEY}\r\n")
    monkeypatch.setenv("COPY", KEY)
    monkeypatch.setenv("MY_TOKEN", "read-from-a-file\n")
    assert scrub(KEY) == "*" * len(KEY)
    assert scrub(expand("${MY_TOKEN}")) == "*" * len("read-from-a-file")
    assert "COPY" not in user_environment()


@pytest.mark.parametrize("name", ["token", "api_key", "acmeApiKey"])
def test_a_key_in_a_urls_query_must_come_from_a_variable(tmp_path, name):
    def plan(value):
        study = toy_study(tmp_path, runner="api")
        study["arms"]["new"] = {"url": f"http://127.0.0.1:9/mcp?max_tokens=9&{name}={value}"}
        return make_plan(study)

    plan("${ACME_KEY}")
    with pytest.raises(BenchlibError, match=f"{name} would be stored in the run") as raised:
        plan("invented-1234")
    assert "invented-1234" not in str(raised.value)
