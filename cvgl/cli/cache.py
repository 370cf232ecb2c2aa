from typer import Typer

from cvgl.utils.console import say

app = Typer(no_args_is_help=True, help="Manage the cache of embeddings, decoded images and map indexes.")


@app.command()
def info() -> None:
    """Show where the cache is and how much it holds."""
    from cvgl.utils.cache import limit_bytes
    from cvgl.utils.files import cache_dir

    size = sum(path.stat().st_size for path in cache_dir().rglob("*") if path.is_file())
    print(f"{cache_dir()}: {size / 1e9:.2f} GB; embeddings and images are each limited to {limit_bytes() / 1e9:g} GB")


@app.command()
def clear() -> None:
    """Delete cached embeddings, images, file hashes and map indexes."""
    from cvgl.utils.cache import clear

    clear()
    say("The cache is cleared.")
