"""Where an agent's requests go, and the key that pays for them."""

import os
import re
from dataclasses import dataclass
from typing import Literal, Self

import httpx2

from benchlib.setup.environment import expand
from benchlib.study.errors import BenchlibError

Company = Literal["openai", "anthropic"]
HOME_URLS = {"openai": "https://api.openai.com/v1", "anthropic": "https://api.anthropic.com"}


@dataclass(frozen=True)
class Provider:
    # Whose API the server speaks, which also names the variables for its URL and its key.
    api: Company
    # As the study or the environment has it.
    written_url: str

    @classmethod
    def of(cls, api: Company, base_url: str | None) -> Self:
        return cls(api, base_url or os.environ.get(f"{api.upper()}_BASE_URL", "").strip() or HOME_URLS[api])

    @property
    def shown(self) -> str:
        """Without a password, and with the study's variables unfilled."""
        return re.sub(r"//[^/]*@", "//", self.written_url)

    @property
    def is_home(self) -> bool:
        """Whether it is the company's own server."""
        return self.url("").host == httpx2.URL(HOME_URLS[self.api]).host

    @property
    def key_name(self) -> str:
        return f"{self.api.upper()}_API_KEY"

    def url(self, path: str) -> httpx2.URL:
        """Anthropic's base URLs leave out `/v1`. OpenAI's have it, and one that is only a host gets it."""
        advice = f'base_url "{self.shown}" should be like http://host:port/v1 or https://host/v1'
        try:
            base = httpx2.URL(expand(self.written_url))
        except httpx2.InvalidURL:
            raise BenchlibError(advice) from None
        if base.scheme not in ("http", "https") or not base.host:
            raise BenchlibError(advice)
        prefix = base.path.rstrip("/")
        return base.copy_with(path=prefix + ("/v1" if self.api == "anthropic" or not prefix else "") + path)

    def key_header(self) -> dict[str, str]:
        """Empty for a server that needs no key."""
        key, is_home = os.environ.get(self.key_name, "").strip(), self.is_home
        if not (key.isascii() and key.isprintable()):
            raise BenchlibError(f"{self.key_name} holds a character that no key has; copy the key again")
        if is_home and not key:
            raise BenchlibError(
                f"{self.key_name} is not set; set it, or set base_url to a server that needs no key"
            )
        if not key:
            return {}
        return {"x-api-key": key} if self.api == "anthropic" else {"authorization": f"Bearer {key}"}
