"""The baselines' command: `index TREE FOLDER`, `bm25 FOLDER`, `ranked-grep TREE` or `query-blind TREE`."""

import re
import sys
from pathlib import Path

from benchlib.baselines import rankings

MAX_RESPONSE_CHARS = 16_000
RANKINGS = {"bm25": rankings.bm25, "ranked-grep": rankings.ranked_grep, "query-blind": rankings.query_blind}


def response(windows: list[rankings.Window]) -> str:
    """The first windows, as many as fit, each under its file's name and with numbered lines."""
    sections: list[str] = []
    room = MAX_RESPONSE_CHARS
    for path, first_line, text in windows:
        numbered = "\n".join(f"{number}\t{line}" for number, line in enumerate(text.split("\n"), first_line))
        fence = max(re.findall("``+", text), key=len, default="``") + "`"
        section = f"**`{path}`**\n{fence}\n{numbered}\n{fence}\n"
        room -= len(section) + 1
        if room < 0:
            break
        sections.append(section)
    return "\n".join(sections) or "No matches found"


def serve(name: str, rank: rankings.Ranking) -> None:
    from mcp.server.mcpserver import MCPServer
    from mcp_types import ToolAnnotations

    server = MCPServer(name, log_level="WARNING")

    @server.tool(annotations=ToolAnnotations(read_only_hint=True), structured_output=False)
    def search(query: str) -> str:
        """Search the repository by keywords or identifiers. Returns the best passages, with line numbers."""
        return response(rank(query))

    server.run()


if __name__ == "__main__":
    command, *folders = sys.argv[1:]
    if command == "index":
        rankings.write_bm25_index(*map(Path, folders))
    else:
        serve(command, RANKINGS[command](Path(folders[0])))
