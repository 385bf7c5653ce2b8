"""Runs the Python in the manual, as it is written there."""

import re
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def blocks(page):
    return re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def run_block(page, number, *addresses, **names):
    """Gives the names that the block leaves. The addresses stand in for the manual's ports 10000, 10001 and so on."""
    exec(re.sub(r"localhost:1000(\d)", lambda port: addresses[int(port[1])], blocks(page)[number - 1]), names)
    return names


def run_page(page, *addresses):
    """Runs all of a page's blocks as one program, and gives the names that it leaves."""
    names = {}
    for number in range(1, len(blocks(page)) + 1):
        names = run_block(page, number, *addresses, **names)
    return names
