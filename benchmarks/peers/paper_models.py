"""The models of the literature, with the size of a round of each. Their data is random, since it is only timed."""

import copy
import dataclasses
from collections.abc import Callable

import torch
from torch import nn
from torch.nn import functional as F

RATE = 0.01
Batch = tuple[torch.Tensor, torch.Tensor]


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.body = nn.Sequential(*normed(inputs, outputs, 3, stride), nn.ReLU(), *normed(outputs, outputs, 3, 1))
        self.skip = nn.Sequential(*normed(inputs, outputs, 1, stride)) if stride > 1 else nn.Identity()

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return (self.body(x) + self.skip(x)).relu()


class CharLstm(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed, self.lstm, self.out = nn.Embedding(90, 8), nn.LSTM(8, 256, 2, batch_first=True), nn.Linear(256, 90)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.out(self.lstm(self.embed(x))[0])


class CharTransformer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        layer = nn.TransformerEncoderLayer(128, 4, 512, 0.0, "gelu", batch_first=True, norm_first=True)
        self.embed, self.out = nn.Embedding(90, 128), nn.Linear(128, 90)
        self.layers = nn.ModuleList(copy.deepcopy(layer) for _ in range(2))
        self.register_buffer("later", torch.ones(80, 80, dtype=torch.bool).triu(1))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = self.embed(x)
        for layer in self.layers:
            x = layer(x, self.later, is_causal=True)
        return self.out(x)


class LoraGpt(nn.Module):
    """DistilGPT-2's shape with a small vocabulary, frozen but for adapters of rank 8."""

    def __init__(self) -> None:
        import peft
        import transformers

        super().__init__()
        config = transformers.GPT2Config(n_layer=6, vocab_size=2000, bos_token_id=0, eos_token_id=0, use_cache=False)
        base = transformers.GPT2LMHeadModel(config)
        self.model = peft.get_peft_model(base, peft.LoraConfig(r=8, target_modules=["c_attn"], fan_in_fan_out=True))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.model(input_ids=x).logits


def normed(inputs: int, outputs: int, side: int, stride: int) -> list[nn.Module]:
    return [nn.Conv2d(inputs, outputs, side, stride, side // 2, bias=False), nn.GroupNorm(2, outputs)]


def lenet() -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(1, 6, 5), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(6, 16, 5), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(),
        nn.Linear(256, 120), nn.ReLU(), nn.Linear(120, 84), nn.ReLU(), nn.Linear(84, 10),
    )  # fmt: skip


def cifar() -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(3, 32, 3), nn.ReLU(), nn.Conv2d(32, 64, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Dropout(0.25),
        nn.Flatten(), nn.Linear(12544, 128), nn.ReLU(), nn.Dropout(0.5), nn.Linear(128, 10),
    )  # fmt: skip


def resnet() -> nn.Module:
    stages = [(64, 64, 1), (64, 128, 2), (128, 256, 2), (256, 512, 2)]
    blocks = [block for i, o, stride in stages for block in (Block(i, o, stride), Block(o, o, 1))]
    stem = [*normed(3, 64, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)]
    return nn.Sequential(*stem, *blocks, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 100))


@dataclasses.dataclass(frozen=True)
class Workload:
    model: Callable[[], nn.Module]
    shape: tuple[int, ...]  # Of an example: an image, or one row of tokens.
    classes: int
    cohort: int
    examples: int  # Of a client.
    batch: int

    def client(self) -> Batch:
        size = (self.examples, *self.shape)
        if len(self.shape) == 1:
            return torch.randint(self.classes, size), torch.randint(self.classes, size)
        return torch.rand(size), torch.randint(self.classes, size[:1])


WORKLOADS = {
    "lenet": Workload(lenet, (1, 28, 28), 10, cohort=10, examples=1280, batch=64),
    "cifar": Workload(cifar, (3, 32, 32), 10, cohort=20, examples=50, batch=10),
    "resnet": Workload(resnet, (3, 32, 32), 100, cohort=4, examples=100, batch=20),
    "lstm": Workload(CharLstm, (80,), 90, cohort=10, examples=20, batch=4),
    "transformer": Workload(CharTransformer, (80,), 90, cohort=4, examples=80, batch=16),
    "lora": Workload(LoraGpt, (64,), 2000, cohort=2, examples=8, batch=4),
}


def loss(model: nn.Module, batch: Batch) -> torch.Tensor:
    return F.cross_entropy(model(batch[0]).flatten(0, -2), batch[1].flatten())


def trainable(model: nn.Module) -> list[torch.Tensor]:
    return [weight for weight in model.parameters() if weight.requires_grad]
