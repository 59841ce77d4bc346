"""Well-known models in `torch.nn`, and their export to ONNX. The tests use them too."""

import warnings
from pathlib import Path

import numpy as np
import onnx
import torch
from torch import Tensor, nn
from torch.nn import functional


class ResidualBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.path = nn.Sequential(
            *conv_norm(inputs, outputs, 3, stride), nn.ReLU(inplace=True), *conv_norm(outputs, outputs, 3, 1)
        )
        self.shortcut = nn.Sequential(*conv_norm(inputs, outputs, 1, stride) if stride > 1 else ())

    def forward(self, x: Tensor) -> Tensor:
        return functional.relu(self.path(x) + self.shortcut(x), inplace=True)


def conv_norm(inputs: int, outputs: int, kernel: int, stride: int) -> tuple[nn.Module, nn.Module]:
    return nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False), nn.BatchNorm2d(outputs)


def resnet18(seed: int = 0) -> nn.Module:
    """With random weights and statistics, in inference mode."""
    torch.manual_seed(seed)
    layers = [*conv_norm(3, 64, 7, 2), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)]
    for inputs, outputs in (64, 64), (64, 128), (128, 256), (256, 512):
        layers += [ResidualBlock(inputs, outputs, outputs // inputs), ResidualBlock(outputs, outputs, 1)]
    model = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 1000))
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d):
            for values in (module.weight.data, module.running_var):
                values.uniform_(0.5, 1.5)
            for values in (module.bias.data, module.running_mean):
                values.normal_(0, 0.1)
    return model.eval()


def folded(model: nn.Module) -> nn.Module:
    """The model with each batch norm folded into its convolution, as in an exported file."""
    for layers in [module for module in model.modules() if isinstance(module, nn.Sequential)]:
        for n, layer in enumerate(list(layers)):
            if isinstance(layer, nn.BatchNorm2d):
                layers[n - 1], layers[n] = nn.utils.fuse_conv_bn_eval(layers[n - 1], layer), nn.Identity()
    return model


class Tagger(nn.Module):
    """Two bidirectional LSTM layers over embedded tokens."""

    def __init__(self) -> None:
        super().__init__()
        self.embedding = nn.Embedding(50, 24)
        self.lstm = nn.LSTM(24, 32, num_layers=2, batch_first=True, bidirectional=True)
        self.head = nn.Linear(64, 7)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.head(self.lstm(self.embedding(tokens))[0])


def attend(q: Tensor, k: Tensor, v: Tensor, heads: int, **options: object) -> Tensor:
    q, k, v = (x.view(x.shape[0], x.shape[1], heads, -1).transpose(1, 2) for x in (q, k, v))
    return functional.scaled_dot_product_attention(q, k, v, **options).transpose(1, 2).flatten(2)


class GptBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.qkv = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.out = nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU("tanh"), nn.Linear(4 * width, width)
        )

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.out(attend(*self.qkv(x).chunk(3, -1), heads=4, is_causal=True))
        return x + self.mlp(x)


class Gpt(nn.Module):
    """A small causal language model."""

    def __init__(self, width: int = 64) -> None:
        super().__init__()
        self.tokens, self.positions = nn.Embedding(50, width), nn.Embedding(128, width)
        self.blocks = nn.Sequential(GptBlock(width), GptBlock(width), nn.LayerNorm(width))
        self.head = nn.Linear(width, 50, bias=False)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.head(self.blocks(self.tokens(tokens) + self.positions(torch.arange(tokens.shape[1]))))


class MiniLm(nn.Module):
    """The BERT encoder in all-MiniLM-L6-v2's ONNX file, with its weights, fused attention and no dropout."""

    def __init__(self, path: str | Path) -> None:
        super().__init__()
        graph = onnx.load(path).graph
        arrays = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
        # Every float weight, in the order of use.
        self.names = [name for node in graph.node for name in node.input if name in arrays]
        self.names = [name for name in self.names if arrays[name].dtype == np.float32]
        self.weights = nn.ParameterList(torch.tensor(arrays[name]) for name in self.names)

    def forward(self, input_ids: Tensor, attention_mask: Tensor, token_type_ids: Tensor) -> Tensor:
        weights = iter(self.weights)

        def dense(x: Tensor) -> Tensor:
            return functional.linear(x, next(weights).T, next(weights))

        def norm(x: Tensor) -> Tensor:
            return functional.layer_norm(x, x.shape[-1:], next(weights), next(weights), 1e-12)

        ids = input_ids, token_type_ids, torch.arange(input_ids.shape[1])
        x = norm(sum(functional.embedding(each, next(weights)) for each in ids))
        visible = attention_mask[:, None, None].bool()
        for _ in range(6):
            x = norm(x + dense(attend(dense(x), dense(x), dense(x), heads=12, attn_mask=visible)))
            x = norm(x + dense(functional.gelu(dense(x))))
        return x


def export(model: nn.Module, example: Tensor, path: Path, free_axes: int, **options: object) -> Path:
    """Write a model of the input "x" and the output "out". The first `free_axes` sizes stay unknown."""
    sizes = dict(enumerate(["batch", "time"][:free_axes]))
    if options.setdefault("dynamo", True):
        options["dynamic_shapes"] = [dict.fromkeys(sizes, torch.export.Dim.DYNAMIC)]
    else:
        options["dynamic_axes"] = {"x": sizes}
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            model, (example,), path, input_names=["x"], output_names=["out"], verbose=False, **options
        )
    return path
