import pytest

from benchlib.logs.events import Usage
from benchlib.logs.prices import PRICES, load_prices
from benchlib.system.errors import BenchlibError

MILLION = 1_000_000


def table_in(folder, text, encoding="utf-8"):
    (folder / "data").mkdir(parents=True)
    (folder / PRICES).write_bytes(text.encode(encoding))
    return folder


def test_every_alias_has_a_price():
    prices = load_prices()
    assert {"sonnet", "opus", "haiku"} <= prices.aliases.keys()
    assert all(prices.resolve(alias) in prices.models for alias in prices.aliases)


@pytest.mark.parametrize(
    "model",
    ["claude-sonnet-4-5-20250929", "claude-sonnet-4-5[1m]", "us.anthropic.claude-sonnet-4-5-20250929-v1:0"],
)
def test_a_decorated_id_has_its_models_price(model):
    assert load_prices().cost(model, Usage(input=MILLION)) == 3


def test_codexs_default_model_and_openais_dated_ids_have_prices():
    prices = load_prices()
    assert prices.cost("gpt-6.2-sol", Usage(1000, 1000)) == pytest.approx(0.012)
    assert prices.price("openai/gpt-5.4-2026-03-05") == prices.models["gpt-5.4"]


def test_a_later_model_does_not_inherit_a_price():
    assert load_prices().cost("claude-opus-4-99", Usage(input=1)) is None


def test_cache_writes_are_priced_by_how_long_they_last():
    usage = Usage.from_api(
        {"cache_creation_input_tokens": 3 * MILLION, "cache_creation": {"ephemeral_1h_input_tokens": MILLION}}
    )
    assert load_prices().cost("claude-sonnet-4-5", usage) == 2 * 3.75 + 6


def test_a_long_request_pays_the_long_rates():
    prices = load_prices()
    assert prices.cost("claude-haiku-5-5", Usage(input=100_000)) == pytest.approx(0.01)
    assert prices.cost("claude-haiku-5-5", Usage(input=100_000, cache_read=20_000)) == pytest.approx(0.051)


def test_a_runs_table_wins_then_the_users_then_the_shipped(tmp_path, monkeypatch):
    mine = '[models]\r\na = { input = 1, output = 1 }\r\n"b.1" = { input = 0, output = 0 }'
    monkeypatch.chdir(table_in(tmp_path / "user", mine, "utf-16"))
    prices = load_prices(table_in(tmp_path / "run", "[models.a]\ninput = 2\noutput = 2"))
    usage = Usage(input=MILLION, cache_read=MILLION)
    assert [prices.cost(model, usage) for model in ("a", "b.1", "claude-sonnet-4-5")] == [2.2, 0, 3.3]


def test_a_runs_copy_has_every_price(tmp_path, monkeypatch):
    prices = load_prices(table_in(tmp_path / "user", '[models]\n"b.1" = { input = 0, output = 0 }'))
    monkeypatch.setattr("benchlib.system.resources.roots", lambda near: [near])
    assert load_prices(table_in(tmp_path / "run", prices.as_toml())) == prices


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[models.a]\ninput = 1\nouptut = 2", r'prices.toml:3: .*did you mean "output"'),
        ("[models.a]\ninput = 1", "output is missing"),
        ("[models.a]\ninput = -1\noutput = 1", "0 or more"),
        ("[models.a]\ninput = nan\noutput = 1", "0 or more"),
        ("[models.a]\ninput = 0,5", "decimal point"),
        ("[models.qwen2.5]\ninput = 0\noutput = 0", "in quotes"),
        ("[aliases]\na = 3", "model's id"),
    ],
)
def test_a_mistake_is_named(tmp_path, text, message):
    with pytest.raises(BenchlibError, match=message):
        load_prices(table_in(tmp_path, text))
