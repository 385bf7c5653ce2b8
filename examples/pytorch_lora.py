"""Fine-tunes DistilGPT-2 with LoRA, on clients that each hold one text file.

Only the adapters are trained and averaged. The 82 million pretrained weights are frozen, and all clients share them.
It needs `pip install transformers peft`.
"""

import argparse
from pathlib import Path

import peft
import torch
import transformers

import muster

MODEL, TOKENS = "distilbert/distilgpt2", 48

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument(
    "folder", nargs="?", type=Path, default="/usr/share/common-licenses", help="a text file for each client"
)
parser.add_argument("--rounds", type=int, default=5)
parser.add_argument("--passages", type=int, default=16, help="how many each client trains on")
arguments = parser.parse_args()

# Each client's first passage is held out for the test set.
tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
clients, test = {}, []
for file in sorted(arguments.folder.iterdir()):
    if file.is_file() and not file.is_symlink():
        tokens = torch.tensor(tokenizer(file.read_text(), verbose=False).input_ids, dtype=torch.int64)
        passages = tokens[: len(tokens) // TOKENS * TOKENS].view(-1, TOKENS)
        clients[file.name] = {"input_ids": passages[1 : 1 + arguments.passages]}
        test.append(passages[:1])

torch.manual_seed(0)
model = peft.get_peft_model(
    transformers.AutoModelForCausalLM.from_pretrained(MODEL),
    peft.LoraConfig(r=8, lora_alpha=32, target_modules=["c_attn"], fan_in_fan_out=True),
).train()
trainer = muster.torch.Trainer(
    model,
    clients,
    loss=lambda model, batch: model(**batch, labels=batch["input_ids"], use_cache=False).loss,
    optimizer=torch.optim.AdamW(model.parameters(), lr=2e-3),
    cohort=min(4, len(clients)),
    batch_size=4,
)

held_out = {"input_ids": torch.cat(test)}
print(f"before: test loss {trainer.evaluate(held_out)['loss']:.3f}")
for _ in range(arguments.rounds):
    trainer.step()
    print(f"round {trainer.round}: test loss {trainer.evaluate(held_out)['loss']:.3f}")
