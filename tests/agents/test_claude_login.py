"""Which of the user's variables reach Claude Code."""

import json

import pytest

from benchlib.agents.claude_code.login import find_login
from benchlib.study.schema import ClaudeCode

CONNECTION = ["ANTHROPIC_CUSTOM_HEADERS", "CLAUDE_CODE_CLIENT_CERT", "CLAUDE_CODE_CLIENT_KEY"]
CLOUD = [
    *(
        "CLAUDE_CODE_USE_VERTEX",
        "ANTHROPIC_VERTEX_PROJECT_ID",
        "CLOUD_ML_REGION",
        "VERTEX_REGION_CLAUDE_5_SONNET",
    ),
    *("ANTHROPIC_FOUNDRY_RESOURCE", "ANTHROPIC_FOUNDRY_API_KEY", "CLAUDE_CODE_SKIP_FOUNDRY_AUTH"),
    *("ANTHROPIC_BEDROCK_BASE_URL", "AWS_PROFILE", "MCP_TOKEN_OF_A_USERS_SERVER"),
]
BEHAVIOUR = [
    *(
        "MAX_THINKING_TOKENS",
        "MAX_MCP_OUTPUT_TOKENS",
        "DISABLE_PROMPT_CACHING",
        "DISABLE_PROMPT_CACHING_OPUS",
    ),
    *("ENABLE_PROMPT_CACHING_1H", "DISABLE_AUTO_COMPACT", "BASH_MAX_OUTPUT_LENGTH", "MCP_TOOL_TIMEOUT"),
    *("FALLBACK_FOR_ALL_PRIMARY_MODELS", "ANTHROPIC_MODEL", "CLAUDE_CODE_EFFORT_LEVEL"),
]
ALL = dict.fromkeys([*CONNECTION, *CLOUD, *BEHAVIOUR], "1")


@pytest.mark.parametrize("place", ["environment", "settings"])
def test_the_users_configuration_gives_access_and_changes_nothing_else(tmp_path, monkeypatch, place):
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(tmp_path))
    if place == "settings":
        (tmp_path / "settings.json").write_text(json.dumps({"env": ALL}))
        (tmp_path / ".credentials.json").write_text("{}")
    else:
        for name, value in ALL.items():
            monkeypatch.setenv(name, value)

    login = find_login(ClaudeCode(user_config=True), None)
    assert login.env.keys() & ALL == {*CONNECTION, *CLOUD}
    assert not login.is_subscription


def test_a_key_comes_with_its_headers_and_certificate_alone(monkeypatch):
    for name, value in (ALL | {"ANTHROPIC_API_KEY": "invented"}).items():
        monkeypatch.setenv(name, value)
    assert find_login(ClaudeCode(), None).env.keys() & ALL == set(CONNECTION)
