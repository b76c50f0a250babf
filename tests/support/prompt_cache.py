"""Bills a request's input as the real API does: by the longest prefix that an earlier request cached."""

import hashlib
import json
import time
from typing import NamedTuple

from tests.support.api_rules import blocks_of, canonical, system_blocks

CHARS_PER_TOKEN = 4
MIN_CACHED_TOKENS = 1024
# How many blocks before a breakpoint the API searches for an entry.
LOOKBACK_BLOCKS = 20
LIFE_S = {"5m": 300, "1h": 3600}


class Prefix(NamedTuple):
    """A request up to and including one block."""

    digest: bytes
    tokens: int
    # A key of LIFE_S if the block is a breakpoint.
    ttl: str | None


def prefixes(body):
    """One for each block, in the API's order: tools, system, messages."""
    tools = [tool for tool in body.get("tools", []) if not tool.get("defer_loading")]
    # A change to any of these loses the messages' cache, and keeps that of the tools and the system prompt.
    settings = [body.get("tool_choice"), body.get("output_config", {}).get("effort"), body.get("thinking")]
    blocks = [(None, block) for block in (*tools, *system_blocks(body))]
    blocks += [
        ([each["role"], settings], block) for each in body["messages"] for block in blocks_of(each["content"])
    ]
    found, digest, tokens = [], hashlib.sha256(body["model"].encode()), 0
    for number, (context, block) in enumerate(blocks, 1):
        text = canonical(block)
        digest.update(json.dumps([context, text]).encode())
        tokens += len(text) // CHARS_PER_TOKEN
        mark = block.get("cache_control") or (body.get("cache_control") if number == len(blocks) else None)
        found.append(Prefix(digest.digest(), tokens, mark.get("ttl", "5m") if mark else None))
    return found


class PromptCache:
    def __init__(self):
        self.clock = time.monotonic
        self._expiry = {}

    def bill(self, prefixes):
        """The input counts of a reply's `usage`. The request's breakpoints become entries."""
        now = self.clock()
        marked = [n for n, prefix in enumerate(prefixes) if prefix.ttl and prefix.tokens >= MIN_CACHED_TOKENS]
        searched = [prefix for n in marked for prefix in prefixes[max(n + 1 - LOOKBACK_BLOCKS, 0) : n + 1]]
        hits = [prefix for prefix in searched if self._expiry.get(prefix.digest, now) > now]
        breakpoints = [prefixes[n] for n in marked]
        for prefix in (*hits, *breakpoints):
            until = now + LIFE_S[prefix.ttl or "5m"]
            self._expiry[prefix.digest] = max(until, self._expiry.get(prefix.digest, 0))
        read = max((prefix.tokens for prefix in hits), default=0)
        cached = max((prefix.tokens for prefix in breakpoints), default=0)
        for_an_hour = max([read, *(prefix.tokens for prefix in breakpoints if prefix.ttl == "1h")]) - read
        return {
            "input_tokens": prefixes[-1].tokens - cached,
            "cache_read_input_tokens": read,
            "cache_creation_input_tokens": cached - read,
            "cache_creation": {
                "ephemeral_5m_input_tokens": cached - read - for_an_hour,
                "ephemeral_1h_input_tokens": for_an_hour,
            },
        }
