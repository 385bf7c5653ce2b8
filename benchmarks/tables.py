"""Markdown tables of figures, and their places in docs/benchmarks.md."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

DOCS = Path(__file__).resolve().parents[1] / "docs"


def markdown(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(cells)} |" for cells in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])


def significant(number: float, digits: int = 3) -> str:
    """As in "0.0123", "12.3" or "1,230"."""
    return f"{float(f'{number:.{digits}g}'):,g}"


def publish(name: str, text: str, to_docs: bool) -> None:
    """Prints the text. With `to_docs`, it also replaces what stands between the page's two comments of that name."""
    print(f"\n{text}", flush=True)
    if to_docs:
        page, mark = DOCS / "benchmarks.md", f"<!-- {name} -->"
        updated, count = re.subn(
            f"{mark}.*?{mark}", lambda _: f"{mark}\n{text}\n\n{mark}", page.read_text(), flags=re.S
        )
        if count != 1:
            raise SystemExit(f"{page} needs one pair of {mark}")
        page.write_text(updated)
