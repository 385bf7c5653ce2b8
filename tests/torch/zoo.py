"""Small instances of models as users bring them. Dropout is off, so that results can be compared."""

import math

import peft
import timm
import torch
import torchvision
import transformers
from plain_pytorch import Case
from torch import nn
from torch.nn import functional as F

VOCABULARY = 50


def images(side, channels=3):
    return lambda n: (torch.randn(n, channels, side, side), torch.randint(10, (n,)))


def masks(side):
    return lambda n: (torch.randn(n, 3, side, side), torch.randint(3, (n, side, side)))


def tokens(n):
    return torch.randint(VOCABULARY, (n, 12)), torch.randint(VOCABULARY, (n, 12))


def padded_text(labels):
    def examples(n):
        mask = (torch.arange(12) < torch.randint(4, 13, (n, 1))).long()
        ids = torch.randint(3, VOCABULARY, (n, 12)) * mask
        return {"input_ids": ids, "attention_mask": mask, "labels": labels(ids, mask)}

    return examples


sentences = padded_text(lambda ids, mask: torch.randint(2, (len(ids),)))
documents = padded_text(lambda ids, mask: ids.masked_fill(mask == 0, -100))


def classify(model, batch):
    return F.cross_entropy(model(batch[0]).flatten(0, -2), batch[1].flatten())


def segment(model, batch):
    logits = model(batch[0])
    logits = logits["out"] if isinstance(logits, dict) else logits
    wanted, found = F.one_hot(batch[1], 3).permute(0, 3, 1, 2), logits.softmax(1)
    dice = 2 * (found * wanted).sum((2, 3)) / ((found + wanted).sum((2, 3)) + 1)
    return F.cross_entropy(logits, batch[1], label_smoothing=0.1) + 1 - dice.mean()


def own_loss(model, batch):
    return model(**batch).loss


def adam(weights):
    return torch.optim.AdamW(weights, lr=1e-3, eps=1e-6, weight_decay=0.1)


def momentum(weights):
    return torch.optim.SGD(weights, lr=0.01, momentum=0.9, weight_decay=1e-3)


def slow(weights):
    return torch.optim.SGD(weights, lr=1e-4)


def without_dropout(model):
    for module in model.modules():
        if isinstance(module, (nn.Dropout, torchvision.ops.StochasticDepth)):
            module.p = 0.0
    return model


def transformer(kind, config, **settings):
    """A model of the Transformers library, with each rate of dropout in its configuration set to zero."""

    def make():
        made = config(**settings)
        for name, value in made.to_dict().items():
            if isinstance(value, float) and any(
                word in name for word in ("dropout", "pdrop", "layerdrop", "drop_path")
            ):
                setattr(made, name, 0.0)
        return without_dropout(kind(made))

    return make


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.down = nn.Sequential(
            nn.Conv2d(3, 6, 3, padding=1, padding_mode="reflect"), nn.InstanceNorm2d(6, affine=True), nn.PReLU(6)
        )
        self.middle = nn.Sequential(
            nn.MaxPool2d(2, ceil_mode=True), nn.Conv2d(6, 8, 3, padding=2, dilation=2), nn.LeakyReLU(0.1, True)
        )
        self.up, self.out = nn.ConvTranspose2d(8, 6, 2, stride=2), nn.Conv2d(12, 3, 1)

    def forward(self, x):
        skip = self.down(x)
        up = F.interpolate(self.up(self.middle(skip)), size=x.shape[2:], mode="bilinear", align_corners=True)
        return self.out(torch.cat([skip, up], 1))


def volume_net():
    return nn.Sequential(
        nn.Conv3d(1, 4, 3, padding=1), nn.BatchNorm3d(4), nn.ELU(), nn.AvgPool3d(2),
        nn.Conv3d(4, 8, (1, 3, 3), groups=2), nn.Mish(), nn.AdaptiveMaxPool3d(1), nn.Flatten(), nn.Linear(8, 10),
    )  # fmt: skip


class KeywordSpotter(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("window", torch.hann_window(32), persistent=False)
        self.convolution = nn.Conv1d(17, 8, 3, stride=2)
        self.gru, self.out = nn.GRU(8, 6, batch_first=True, bidirectional=True), nn.Linear(12, 10)

    def forward(self, sound):
        spectrum = torch.stft(sound, 32, 16, window=self.window, return_complex=True).abs().pow(2).log1p()
        _, last = self.gru(F.relu(self.convolution(spectrum)).transpose(1, 2))
        return self.out(torch.cat([last[0], last[1]], 1))


class SpeechRecognizer(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.out = nn.LSTM(5, 8, num_layers=2, bidirectional=True, proj_size=4), nn.Linear(8, 7)

    def forward(self, frames):
        return self.out(self.lstm(frames.transpose(0, 1))[0]).log_softmax(2)


def speech(n):
    return torch.randn(n, 10, 5), torch.randint(1, 7, (n, 4)), torch.randint(8, 11, (n,)), torch.randint(1, 5, (n,))


class Dlrm(nn.Module):
    def __init__(self):
        super().__init__()
        self.bags = nn.ModuleList(nn.EmbeddingBag(20, 4, mode=mode, padding_idx=0) for mode in ("sum", "mean", "max"))
        self.dense, self.out = nn.Linear(5, 4), nn.Linear(10, 1)

    def forward(self, numbers, items):
        vectors = torch.stack([self.dense(numbers), *(bag(items[:, i]) for i, bag in enumerate(self.bags))], 1)
        rows, columns = torch.triu_indices(4, 4, 1)
        pairs = torch.bmm(vectors, vectors.mT)[:, rows, columns]
        return self.out(torch.cat([vectors[:, 0], pairs], 1)).squeeze(1)


def clicks(n):
    return torch.randn(n, 5), torch.randint(20, (n, 3, 4)), torch.rand(n).round()


class TwoTowers(nn.Module):
    def __init__(self):
        super().__init__()
        self.users, self.items = nn.Embedding(20, 6), nn.Embedding(30, 6)
        self.scale = nn.Parameter(torch.tensor(1.0))


def contrast(model, batch):
    users, items = F.normalize(model.users(batch[0])), F.normalize(model.items(batch[1]))
    ranking = -F.logsigmoid((users * (items - model.items(batch[2]))).sum(1)).mean()
    return ranking + F.cross_entropy(model.scale.exp() * users @ items.T, torch.arange(len(users)))


class Translator(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.out = nn.Embedding(VOCABULARY, 16, padding_idx=0), nn.Linear(16, VOCABULARY)
        self.transformer = nn.Transformer(16, 2, 1, 1, 32, dropout=0.0, batch_first=True)
        angles = torch.arange(12).unsqueeze(1) * torch.exp(torch.arange(8) * -math.log(1e4) / 8)
        self.register_buffer("positions", torch.cat([angles.sin(), angles.cos()], 1))

    def forward(self, source, target):
        later = nn.Transformer.generate_square_subsequent_mask(target.size(1), dtype=self.positions.dtype)
        source_vectors, target_vectors = (self.embed(x) + self.positions[: x.size(1)] for x in (source, target))
        return self.out(
            self.transformer(source_vectors, target_vectors, tgt_mask=later, src_key_padding_mask=source == 0)
        )


def translate(model, batch):
    source, target = batch
    return F.cross_entropy(model(source, target[:, :-1]).transpose(1, 2), target[:, 1:], ignore_index=0)


class GraphAttention(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("edges", torch.randint(7, (2, 15)))
        self.embed, self.score, self.out = nn.Linear(3, 8), nn.Linear(16, 1), nn.Linear(8, 10)

    def forward(self, nodes):
        x = self.embed(nodes)
        source, target = self.edges
        weights = F.leaky_relu(self.score(torch.cat([x[:, source], x[:, target]], 2))).exp()
        totals = weights.new_zeros(len(x), 7, 1).index_add_(1, target, weights)
        messages = x[:, source] * weights / totals[:, target]
        x = torch.zeros_like(x).scatter_add(1, target.view(1, -1, 1).expand_as(messages), messages)
        return self.out(x.amax(1))


class Experts(nn.Module):
    def __init__(self):
        super().__init__()
        self.gate, self.experts = nn.Linear(6, 3), nn.ModuleList(nn.Linear(6, 10) for _ in range(3))

    def forward(self, x):
        shares, chosen = self.gate(x).softmax(1).topk(2)
        out = x.new_zeros(len(x), 10)
        for index, expert in enumerate(self.experts):
            rows, places = torch.where(chosen == index)
            out[rows] += shares[rows, places, None] * expert(x[rows])
        return out


class Quantizer(nn.Module):
    def __init__(self):
        super().__init__()
        self.encode, self.decode = (
            nn.Conv2d(3, 4, 4, 2, 1),
            nn.Sequential(nn.Conv2d(4, 12, 1), nn.PixelShuffle(2), nn.Tanh()),
        )
        self.codes = nn.Embedding(8, 4)

    def forward(self, x):
        z = self.encode(x).movedim(1, -1)
        nearest = self.codes(torch.cdist(z.flatten(0, 2), self.codes.weight).argmin(1)).view_as(z)
        commitment = F.mse_loss(nearest, z.detach()) + 0.25 * F.mse_loss(z, nearest.detach())
        return F.smooth_l1_loss(self.decode((z + (nearest - z).detach()).movedim(-1, 1)), x) + commitment


def critic():
    normed = nn.utils.parametrizations.spectral_norm
    return nn.Sequential(
        normed(nn.Conv2d(3, 4, 3, 2)),
        nn.Softplus(),
        nn.Flatten(),
        nn.utils.parametrizations.weight_norm(nn.Linear(36, 1)),
    )


def gradient_penalty(model, batch):
    x = batch[0].requires_grad_()
    scores = model(x)
    (slopes,) = torch.autograd.grad(scores.sum(), x, create_graph=True)
    return scores.mean() + (slopes.flatten(1).norm(dim=1) - 1).square().mean()


class Warper(nn.Module):
    def __init__(self):
        super().__init__()
        self.locate, self.out = nn.Linear(192, 6), nn.Linear(27, 10)

    def forward(self, x):
        theta = 0.1 * self.locate(x.view(x.size(0), -1)).view(-1, 2, 3) + torch.eye(2, 3)
        x = F.grid_sample(x, F.affine_grid(theta, x.size(), align_corners=False), align_corners=False)
        return self.out(F.adaptive_avg_pool2d(F.local_response_norm(x, 2), 3).flatten(1))


def mixture_loss(model, batch):
    logits, means, scales = model(batch[0]).chunk(3, 1)
    parts = torch.distributions.Normal(means, F.softplus(scales))
    return (
        -torch.distributions.MixtureSameFamily(torch.distributions.Categorical(logits=logits), parts)
        .log_prob(batch[1])
        .mean()
    )


def cox(model, batch):
    features, observed, days = batch
    order = days.argsort(descending=True)
    risk = model(features).squeeze(1)[order]
    return -((risk - risk.logcumsumexp(0)) * observed[order]).mean()


def timm_model(name, **settings):
    return lambda: timm.create_model(name, num_classes=10, **settings)


T, V = transformers, torchvision.models
ENCODER = {
    "vocab_size": VOCABULARY,
    "hidden_size": 16,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "intermediate_size": 32,
}
DECODER = {**ENCODER, "num_key_value_heads": 1, "use_cache": False, "pad_token_id": 0}
TWO_PARTS = {
    "vocab_size": VOCABULARY,
    "d_model": 16,
    "encoder_layers": 1,
    "decoder_layers": 1,
    "encoder_ffn_dim": 32,
    "decoder_ffn_dim": 32,
    "encoder_attention_heads": 2,
    "decoder_attention_heads": 2,
    "pad_token_id": 0,
    "decoder_start_token_id": 1,
}
llama = transformer(T.LlamaForCausalLM, T.LlamaConfig, **DECODER)


def pixels(side):
    return lambda n: {"pixel_values": torch.randn(n, 3, side, side), "labels": torch.randint(2, (n,))}


CASES = {
    # torchvision
    "resnet18": Case(lambda: V.resnet18(num_classes=10), images(64), classify, slow, (8, 4)),
    "squeezenet": Case(lambda: without_dropout(V.squeezenet1_1(num_classes=10)), images(35), classify),
    "densenet": Case(lambda: V.DenseNet(4, (2, 2), 8, num_classes=10), images(32), classify, momentum),
    "shufflenet": Case(lambda: V.ShuffleNetV2([2, 2, 1], [8, 16, 16, 16, 32], 10), images(64), classify, slow, (8, 4)),
    "convnext": Case(
        lambda: V.ConvNeXt(
            [V.convnext.CNBlockConfig(8, 16, 1), V.convnext.CNBlockConfig(16, None, 1)], num_classes=10, layer_scale=0.5
        ),
        images(32),
        classify,
        adam,
    ),
    "swin": Case(
        lambda: V.SwinTransformer([2, 2], 8, [2, 1], [2, 2], [4, 4], stochastic_depth_prob=0.0, num_classes=10),
        images(16),
        classify,
        adam,
    ),
    # timm
    "vit": Case(timm_model("vit_tiny_patch16_224", img_size=32, embed_dim=24, depth=2), images(32), classify, adam),
    "efficientnet": Case(timm_model("test_efficientnet"), images(64), classify, slow, (8, 4)),
    "nfnet": Case(timm_model("test_nfnet"), images(32), classify),
    "mixer": Case(lambda: timm.models.MlpMixer(10, 32, patch_size=8, num_blocks=2, embed_dim=16), images(32), classify),
    # Transformers
    "bert": Case(transformer(T.BertForMaskedLM, T.BertConfig, **ENCODER), documents, own_loss, adam),
    "roberta": Case(
        transformer(T.RobertaForSequenceClassification, T.RobertaConfig, **ENCODER), sentences, own_loss, adam
    ),
    "deberta": Case(
        transformer(
            T.DebertaV2ForMaskedLM,
            T.DebertaV2Config,
            **ENCODER,
            relative_attention=True,
            pos_att_type=["p2c", "c2p"],
        ),
        documents,
        own_loss,
        adam,
    ),
    "llama": Case(llama, documents, own_loss, adam),
    "llama_lora": Case(
        lambda: peft.get_peft_model(llama(), peft.LoraConfig(r=2, use_dora=True)), documents, own_loss, adam
    ),
    "mixtral": Case(
        transformer(
            T.MixtralForCausalLM, T.MixtralConfig, **DECODER, num_local_experts=3, experts_implementation="batched_mm"
        ),
        documents,
        own_loss,
    ),
    "t5": Case(
        transformer(
            T.T5ForConditionalGeneration,
            T.T5Config,
            vocab_size=VOCABULARY,
            d_model=16,
            d_kv=8,
            d_ff=32,
            num_layers=1,
            num_heads=2,
            decoder_start_token_id=0,
        ),
        documents,
        own_loss,
        adam,
    ),
    "bart": Case(transformer(T.BartForConditionalGeneration, T.BartConfig, **TWO_PARTS), documents, own_loss, adam),
    "segformer": Case(
        transformer(
            T.SegformerForSemanticSegmentation,
            T.SegformerConfig,
            depths=[1] * 4,
            hidden_sizes=[8] * 4,
            num_attention_heads=[1] * 4,
            decoder_hidden_size=8,
            num_labels=3,
        ),
        lambda n: dict(zip(("pixel_values", "labels"), masks(32)(n), strict=True)),
        own_loss,
    ),
    "whisper": Case(
        transformer(
            T.WhisperForConditionalGeneration, T.WhisperConfig, **TWO_PARTS, num_mel_bins=8, max_source_positions=10
        ),
        lambda n: {"input_features": torch.randn(n, 8, 20), "labels": torch.randint(VOCABULARY, (n, 6))},
        own_loss,
        adam,
    ),
    "wav2vec2": Case(
        transformer(
            T.Wav2Vec2ForSequenceClassification,
            T.Wav2Vec2Config,
            **ENCODER,
            conv_dim=(8, 8),
            conv_stride=(5, 2),
            conv_kernel=(10, 3),
            num_conv_pos_embeddings=8,
            num_conv_pos_embedding_groups=2,
            mask_time_prob=0.0,
        ),
        lambda n: {"input_values": torch.randn(n, 200), "labels": torch.randint(2, (n,))},
        own_loss,
    ),
    # Written by hand
    "unet": Case(UNet, masks(11), segment, adam),
    "volume_net": Case(volume_net, lambda n: (torch.randn(n, 1, 4, 8, 8), torch.randint(10, (n,))), classify, momentum),
    "keyword_spotter": Case(KeywordSpotter, lambda n: (torch.randn(n, 160), torch.randint(10, (n,))), classify),
    "speech_recognizer": Case(SpeechRecognizer, speech, lambda model, batch: F.ctc_loss(model(batch[0]), *batch[1:])),
    "dlrm": Case(
        Dlrm,
        clicks,
        lambda model, batch: F.binary_cross_entropy_with_logits(model(*batch[:2]), batch[2]),
        lambda weights: torch.optim.Adagrad(weights, 0.05, eps=1e-4),
    ),
    "two_towers": Case(TwoTowers, lambda n: tuple(torch.randint(20, (n,)) for _ in range(3)), contrast, momentum),
    "translator": Case(Translator, tokens, translate, adam),
    "graph_attention": Case(GraphAttention, lambda n: (torch.randn(n, 7, 3), torch.randint(10, (n,))), classify),
    "experts": Case(Experts, lambda n: (torch.randn(n, 6), torch.randint(10, (n,))), classify),
    "quantizer": Case(
        Quantizer,
        images(8),
        lambda model, batch: model(batch[0]),
        lambda weights: torch.optim.RMSprop(weights, 1e-3, eps=1e-4),
    ),
    "critic": Case(critic, images(8), gradient_penalty),
    "warper": Case(Warper, images(8), classify),
    "mixture_density": Case(lambda: nn.Linear(4, 9), lambda n: (torch.randn(n, 4), torch.randn(n)), mixture_loss),
    "cox": Case(
        lambda: nn.Linear(5, 1), lambda n: (torch.randn(n, 5), torch.rand(n).round(), torch.rand(n)), cox, adam
    ),
}
