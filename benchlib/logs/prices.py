"""What tokens cost, from the editable table `data/prices.toml`."""

import math
import re
import tomllib
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from msgspec import Struct

from benchlib.logs.events import Usage
from benchlib.system import resources
from benchlib.system.errors import BenchlibError, suggest
from benchlib.system.files import read_text

PRICES = "data/prices.toml"
_MAX_TABLE_BYTES = 2**20
# What the client and the cloud providers put around a model's id: a region, a date, a version, `[1m]`.
_DECORATION = re.compile(
    r"^(\w+\.)?anthropic[./]|^openai/|([-@]\d{8}|-\d{4}-\d\d-\d\d|-latest|-0)?(-v\d+(:\d+)?)?(\[\w+\])?$"
)


class Rates(NamedTuple):
    """US dollars for a million tokens."""

    input: float
    output: float
    cache_read: float
    cache_write_5m: float
    cache_write_1h: float


class Price(NamedTuple):
    rates: Rates
    # A request of more than this many input tokens, cached or not, pays `long_rates` for everything.
    long_above: float
    long_rates: Rates


class Prices(Struct, frozen=True):
    aliases: dict[str, str]
    models: dict[str, Price]

    def resolve(self, model: str) -> str:
        """The id that an alias such as `sonnet` stands for; any other name as it is."""
        return self.aliases.get(model.lower(), model)

    def plain_id(self, model: str) -> str:
        """The same for every name of one model: its alias, its dated id or a cloud provider's id."""
        return _undecorated(self.resolve(_undecorated(model)))

    def in_tier(self, model: str, tier: str) -> str:
        """The name under which the table lists the model's price in a tier such as `fast`."""
        return f"{self.plain_id(model)}-{tier}"

    def price(self, model: str | None) -> Price | None:
        if model is None:
            return None
        return self.models.get(self.resolve(model)) or self.models.get(self.resolve(_undecorated(model)))

    def cost(self, model: str | None, usage: Usage, one_request: bool = True) -> float | None:
        """In dollars, or None if the model has no price. A sum of requests gets the ordinary rates."""
        price = self.price(model)
        if price is None:
            return None
        rates = price.long_rates if one_request and usage.context > price.long_above else price.rates
        return (
            usage.input * rates.input
            + usage.output * rates.output
            + usage.cache_read * rates.cache_read
            + (usage.cache_write - usage.cache_write_1h) * rates.cache_write_5m
            + usage.cache_write_1h * rates.cache_write_1h
        ) / 1e6

    def as_toml(self) -> str:
        """The whole table, for a run to keep: a user's own may list only the models that differ."""
        import tomli_w

        models: dict[str, dict[str, Any]] = {}
        for model, price in self.models.items():
            models[model] = price.rates._asdict()
            if not self.is_flat(model):
                models[model]["long"] = {"above": price.long_above, **price.long_rates._asdict()}
        table = tomli_w.dumps({"aliases": self.aliases, "models": models})
        return (
            f"# US dollars for a million tokens, as of this run. Its costs follow any edit here.\n\n{table}"
        )

    def is_flat(self, model: str | None) -> bool:
        """Whether several requests cost what their sum would."""
        price = self.price(model)
        return price is None or price.long_rates == price.rates


def no_price(model: str) -> str:
    return (
        f"--max-cost cannot hold, because {model} has no price; "
        f"add it to {PRICES} (`benchlib init` makes a copy to edit), with 0 for a free model"
    )


def load_prices(near: Path | None = None) -> Prices:
    """The table of `near` (a run's or a study's folder), then the user's and the shipped one for the rest."""
    aliases: dict[str, str] = {}
    models: dict[str, Price] = {}
    for root in reversed(resources.roots(near)):
        path = root / PRICES
        if path.is_file():
            # Telling a user's encoding loads a library that takes a tenth of a second.
            is_ours = root == resources.SHIPPED
            table = _parse(path, path.read_text("utf-8") if is_ours else read_text(path, _MAX_TABLE_BYTES))
            aliases |= table.aliases
            models |= table.models
    return Prices(aliases, models)


@lru_cache(maxsize=256)
def _undecorated(model: str) -> str:
    return _DECORATION.sub("", model)


@lru_cache(maxsize=16)
def _parse(path: Path, text: str) -> Prices:
    try:
        table = tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError):
        # It words the mistake. Imported late, because it brings pydantic, which reading logs does without.
        from benchlib.study.settings import read_toml

        table = read_toml(path)
    _check_table(table, ("date", "aliases", "models"), path, ())
    aliases = _check_table(table.get("aliases", {}), None, path, ("aliases",))
    for alias, model in aliases.items():
        if not isinstance(model, str):
            raise _mistake(path, ("aliases", alias), "should be a model's id, in quotes")
    models = _check_table(table.get("models", {}), None, path, ("models",))
    return Prices(
        {alias.lower(): model for alias, model in aliases.items()},
        {model: _price(entry, path, ("models", model)) for model, entry in models.items()},
    )


def _price(entry: object, path: Path, key: tuple[str, ...]) -> Price:
    table = _check_table(entry, (*Rates._fields, "long"), path, key)
    rates = _rates(table, path, key)
    if "long" not in table:
        return Price(rates, math.inf, rates)
    key = (*key, "long")
    long = _check_table(table["long"], (*Rates._fields, "above"), path, key)
    return Price(rates, _amount(long, "above", None, path, key), _rates(long, path, key))


def _rates(table: dict[str, Any], path: Path, key: tuple[str, ...]) -> Rates:
    per_input = _amount(table, "input", None, path, key)
    return Rates(
        per_input,
        _amount(table, "output", None, path, key),
        _amount(table, "cache_read", per_input * 0.1, path, key),
        _amount(table, "cache_write_5m", per_input * 1.25, path, key),
        _amount(table, "cache_write_1h", per_input * 2, path, key),
    )


def _amount(
    table: dict[str, Any], name: str, default: float | None, path: Path, key: tuple[str, ...]
) -> float:
    value = table.get(name, default)
    if value is None:
        raise _mistake(path, (*key, name), "is missing")
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value < 1e12:
        raise _mistake(path, (*key, name), f"should be a number, 0 or more, not {value!r}")
    return float(value)


def _check_table(
    value: object, known: tuple[str, ...] | None, path: Path, key: tuple[str, ...]
) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise _mistake(path, key, "should be a table")
    for name, inner in value.items():
        if known is not None and name not in known:
            has_dot = isinstance(inner, dict) and len(key) == 2
            hint = "put a model's name in quotes if it has a dot" if has_dot else suggest(name, known)
            raise _mistake(path, (*key, name), f"is not a setting; {hint}")
    return value


def _mistake(path: Path, key: tuple[str, ...], message: str) -> BenchlibError:
    from benchlib.study.settings import dotted, where

    return BenchlibError(f"{where(path, key)}{dotted(key)} {message}")
