from typing import Annotated

from typer import Option


def command(
    clear: Annotated[bool, Option("--clear", help="Delete it all. Runs stay whole.")] = False,
) -> None:
    """Show or clear the cache of trees, builds and indexes."""
    from benchlib.setup import cache

    sizes = {part: cache.size_of(cache.cache_root() / part) for part in cache.PARTS}
    if clear:
        cache.clear()
        print(f"Freed {sum(sizes.values()) / 2**20:,.0f} MiB in {cache.cache_root()}")
        return
    print(cache.cache_root())
    for part, size in sizes.items():
        print(f"  {part:8} {size / 2**20:>8,.0f} MiB")
