"""A build's allocation diagnostic: what it reserved for each file of a response, and what it spent."""

import msgspec


class FileBudget(msgspec.Struct, rename={"reserved": "allowance", "spent": "finalChars"}):
    path: str
    reserved: float | None = None
    spent: float | None = None

    @property
    def unspent(self) -> float | None:
        return None if self.reserved is None or self.spent is None else max(0, self.reserved - self.spent)


class Allocation(msgspec.Struct):
    query: str
    files: list[FileBudget]


def read_allocations(text: str) -> list[Allocation]:
    """The allocations in JSON lines. A damaged line is skipped, since no figure rests on them."""
    allocations = []
    for line in text.split("\n"):
        try:
            allocations.append(msgspec.json.decode(line.encode(errors="replace"), type=Allocation))
        except (msgspec.DecodeError, RecursionError):
            continue
    return allocations
