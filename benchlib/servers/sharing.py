"""One server process for many questions, for as long as no answer depends on the earlier ones."""

from contextlib import ExitStack
from dataclasses import dataclass, field

from benchlib.matching.readings import Reading
from benchlib.servers.connection import Connection
from benchlib.servers.server import Server

# A ranking with ties may give a little less the second time by chance.
_HELD_BACK_BELOW = 0.8


@dataclass
class SharedConnection:
    closer: ExitStack = field(default_factory=ExitStack)
    server: Server | None = None
    connection: Connection | None = None
    # Whether the build gives a repeated call its whole answer again. None until one has been repeated.
    repeats_itself: bool | None = None

    def connection_to(self, server: Server) -> Connection:
        if self.connection is None or self.server != server:
            self.close()
            connecting = server.connect(extra_env=server.preset.serve.reuse_env)
            self.server, self.connection = server, self.closer.enter_context(connecting)
        return self.connection

    def close(self) -> None:
        self.connection = None
        self.closer.close()


def holds_back(first: Reading, again: Reading) -> bool:
    """Whether a server left out, the second time, what it had already sent."""
    before, after = (each.delivered_lines + len(each.places) for each in (first, again))
    return after < _HELD_BACK_BELOW * before
