"""Where an agent's requests go, and the key that pays for them."""

import os
import re
from dataclasses import dataclass
from typing import Literal, Self

import httpx2

from benchlib.system.environment import expand
from benchlib.system.errors import BenchlibError

Company = Literal["openai", "anthropic"]
HOME_URLS = {"openai": "https://api.openai.com/v1", "anthropic": "https://api.anthropic.com"}
AUTH_TOKEN = "ANTHROPIC_AUTH_TOKEN"
# For silence from the server, not for a whole reply.
TIMEOUT = httpx2.Timeout(600, connect=15)
_HEADER = re.compile(r"([\w.-]+)\s*:\s*([ -~]*)", re.ASCII)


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
        return self.base_url.host == httpx2.URL(HOME_URLS[self.api]).host

    @property
    def base_url(self) -> httpx2.URL:
        below = "" if self.api == "anthropic" else "/v1"
        advice = f'base_url "{self.shown}" should be like http://host:port{below} or https://host{below}'
        try:
            base = httpx2.URL(expand(self.written_url))
        except httpx2.InvalidURL:
            raise BenchlibError(advice) from None
        if base.scheme not in ("http", "https") or not re.fullmatch(r"[\w.:-]+", base.host):
            raise BenchlibError(advice)
        return base

    def url(self, path: str) -> httpx2.URL:
        """Anthropic's base URLs leave out `/v1`. OpenAI's have it, and one that is only a host gets it."""
        base = self.base_url
        prefix = base.path.rstrip("/")
        return base.copy_with(path=prefix + ("/v1" if self.api == "anthropic" or not prefix else "") + path)

    def key(self) -> tuple[str, str]:
        """The variable that holds the key, and the key. That is empty for a server that needs none."""
        is_home, usual = self.is_home, f"{self.api.upper()}_API_KEY"
        for name in (usual, *([AUTH_TOKEN] if self.api == "anthropic" else [])):
            if key := os.environ.get(name, "").strip():
                if not (key.isascii() and key.isprintable()):
                    raise BenchlibError(f"{name} holds a character that no key has; copy the key again")
                return name, key
        if is_home:
            raise BenchlibError(f"{usual} is not set; set it, or set base_url to a server that needs no key")
        return usual, ""

    def headers(self) -> dict[str, str]:
        """The key's, and the user's own, which the company's SDK takes from the same variable."""
        name, key = self.key()
        header = {"x-api-key": key} if name == "ANTHROPIC_API_KEY" else {"authorization": f"Bearer {key}"}
        headers, custom = header if key else {}, f"{self.api.upper()}_CUSTOM_HEADERS"
        for line in filter(str.strip, os.environ.get(custom, "").splitlines()):
            # The line is not quoted, since it may hold a gateway's key.
            if not (found := _HEADER.fullmatch(line.strip())):
                raise BenchlibError(f'each line of {custom} should be like "Name: value", in ASCII')
            headers[found[1].lower()] = found[2]
        return headers

    def check(self) -> str:
        """Raises `BenchlibError` if the URL, the key or a header is unusable. Says what `doctor` shows."""
        self.headers()
        return f"would send to {self.shown} (not contacted)"
