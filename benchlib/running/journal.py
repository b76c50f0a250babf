"""The trials that have finished, in order, so that progress need not search the run."""

from benchlib.study.run_folder import Run


class Journal:
    """For the progress display only; `trial.json` is authoritative."""

    def __init__(self, run: Run) -> None:
        self._path = run.scratch / "finished"
        self._read_to = self._path.stat().st_size if self._path.exists() else 0

    def add(self, trial: str) -> None:
        self._path.parent.mkdir(exist_ok=True)
        with self._path.open("ab") as file:
            file.write(f"{trial}\n".encode())

    def news(self) -> list[str]:
        """The trials added since this object was made or last asked."""
        if not self._path.exists():
            return []
        with self._path.open("rb") as file:
            file.seek(self._read_to)
            *lines, unfinished = file.read().split(b"\n")
            self._read_to = file.tell() - len(unfinished)
        return [line.decode() for line in lines]
