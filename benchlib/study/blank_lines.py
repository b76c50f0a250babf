"""Which lines of a tree are blank. An answer's blank lines are not asked for, and analysis has no source."""

from collections.abc import Iterable

from benchlib.study.records import Record


class BlankLines(Record):
    folder = "blanks"
    keyed_by = ("digest",)
    digest: str
    # For each text file, a hexadecimal number whose bit n is set if line n has more than whitespace.
    filled: dict[str, str]

    def without_blanks(self, path: str, lines: Iterable[int]) -> list[int]:
        """Lines past the file's end go too. A file that the tree lacks keeps all of them."""
        if path not in self.filled:
            return list(lines)
        bits = f"{int(self.filled[path], 16):b}"[::-1]
        return [line for line in lines if bits[line : line + 1] == "1"]


def as_bits(lines: Iterable[int]) -> str:
    filled = set(lines)
    bits = "".join("01"[line in filled] for line in range(max(filled, default=0), -1, -1))
    return f"{int(bits, 2):x}"
