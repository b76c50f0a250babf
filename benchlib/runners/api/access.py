"""The address and key of the Messages API. Checking them does not load the SDK, which takes seconds."""

import os
import re
from typing import Any

from benchlib.runners.providers import Provider
from benchlib.setup.environment import expand
from benchlib.study.errors import BenchlibError

_URL = re.compile(r"https?://([^/\s]*@)?([\w.-]+|\[[\da-f:.]+\])(:\d{1,5})?(/\S*)?", re.IGNORECASE)


def endpoint(base_url: str | None) -> str:
    """Where requests go, for showing to the user."""
    return Provider.of("anthropic", base_url).shown


def check_access(base_url: str | None) -> None:
    client_arguments(base_url)


def client_arguments(base_url: str | None) -> dict[str, Any]:
    """For the SDK. There is always a URL and a credential, or it would look for profiles on disk."""
    provider = Provider.of("anthropic", base_url)
    url = expand(provider.written_url)
    if not _URL.fullmatch(url):
        raise BenchlibError(
            f'base_url "{endpoint(base_url)}" should be like http://host:port or https://host'
        )
    for argument, variable in (("api_key", "ANTHROPIC_API_KEY"), ("auth_token", "ANTHROPIC_AUTH_TOKEN")):
        if secret := os.environ.get(variable, "").strip():
            if not (secret.isascii() and secret.isprintable()):
                raise BenchlibError(f"{variable} holds a character that no key has; copy the key again")
            return {"base_url": url, argument: secret}
    if provider.is_home:
        raise BenchlibError(
            "ANTHROPIC_API_KEY is not set; set it, or set base_url to a server that needs no key"
        )
    return {"base_url": url, "api_key": "no-key"}
