"""Writes the table of the attributes that each of Muster's ops has in TensorFlow's registry.

Run it with TensorFlow 2.14 after adding an op: `build/muster ops | python tests/oracle/list_attrs.py`.
"""

import sys
from pathlib import Path

from tensorflow.python.framework import op_def_registry

TABLE = Path(__file__).resolve().parents[2] / "muster/engine/internal/standard_attrs.inc"


def main() -> None:
    lines = ["// Written by tests/oracle/list_attrs.py. Do not edit."]
    for name in sorted(set(sys.stdin.read().split())):
        definition = op_def_registry.get(name)
        if definition is None:
            sys.exit(f"TensorFlow has no op {name}")
        attrs = " ".join(attr.name for attr in definition.attr)
        lines.append(f'{{"{name}", "{attrs}"}},')
    TABLE.write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()
