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
