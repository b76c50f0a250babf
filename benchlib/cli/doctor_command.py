import typer


def command() -> None:
    """Check programs, keys, presets and disk. Exits 1 if no study could run."""
    from benchlib.execution.doctor import essentials, extras

    needed = essentials()
    found = [*needed, *extras()]
    width = max(len(finding.name) for finding in found)
    for finding in found:
        print(f"{'ok' if finding.ok else 'missing':8}{finding.name:{width}}  {finding.text}")
    if not all(finding.ok for finding in needed):
        raise typer.Exit(1)
