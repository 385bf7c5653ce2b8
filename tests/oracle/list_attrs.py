"""Writes the table of the attributes that each of Muster's ops has in TensorFlow's registry.

Run it with TensorFlow 2.14 after adding an op: `build/muster ops | python tests/oracle/list_attrs.py`.
"""

import sys
from pathlib import Path

from tensorflow.python.framework import op_def_registry

TABLE = Path(__file__).resolve().parents[2] / "muster/engine/internal/standard_attrs.inc"

# The ops for PyTorch's layers, which TensorFlow does not have.
OWN_OPS = {
    "TorchAttention": "causal",
    "TorchAttentionGrad": "causal",
    "TorchAvgPool": "ksize strides padding count_padding divisor",
    "TorchAvgPoolGrad": "ksize strides padding count_padding divisor",
    "TorchCtcLoss": "blank",
    "TorchMaxPool": "ksize strides padding dilations",
    "TorchMaxPoolGrad": "ksize strides padding dilations through_relu",
    "TorchNllLoss": "reduction ignored_label",
    "TorchNllLossGrad": "reduction ignored_label",
    "TorchNormalize": "",
    "TorchNormalizeGrad": "",
    "TorchRecurrence": "kind reverse",
    "TorchRecurrenceGrad": "kind reverse",
    "TorchResample": "axis transposed",
    "TorchShuffleDataset": "output_types output_shapes",
    "TorchSoftmaxGrad": "log",
}


def main() -> None:
    lines = ["// Written by tests/oracle/list_attrs.py. Do not edit."]
    for name in sorted(set(sys.stdin.read().split())):
        definition = op_def_registry.get(name)
        if definition is None and name not in OWN_OPS:
            sys.exit(f"TensorFlow has no op {name}")
        attrs = OWN_OPS[name] if definition is None else " ".join(attr.name for attr in definition.attr)
        lines.append(f'{{"{name}", "{attrs}"}},')
    TABLE.write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()
