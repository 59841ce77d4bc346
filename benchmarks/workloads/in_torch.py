"""The workloads in PyTorch: fused Adam, channels last, fused LSTM and attention, and sparse embeddings."""

import itertools

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from workloads.contender import Peer
from workloads.definitions import (
    CLASSES,
    Data,
    Embedding,
    ImageClassifier,
    LeNet,
    Lstm,
    Mobile,
    Perceptron,
    Pinn,
    ResNet,
    Transformer,
    Workload,
)


def dense_layers(*widths: int, activation: type[nn.Module] = nn.ReLU) -> nn.Module:
    modules = [module for pair in itertools.pairwise(widths) for module in (nn.Linear(*pair), activation())]
    return nn.Sequential(*modules[:-1])


def conv_norm(inputs: int, filters: int, kernel: int, stride: int = 1, groups: int = 1) -> nn.Module:
    conv = nn.Conv2d(inputs, filters, kernel, stride, kernel // 2, groups=groups, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(filters))


def pooled_head(channels: int) -> nn.Module:
    return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, CLASSES))


class Residual(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x)


class CausalAttention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.qkv = nn.Linear(width, 3 * width, bias=False)
        self.out = nn.Linear(width, width, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.qkv(x).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        attended = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        return self.out(attended.transpose(1, 2).flatten(2))


def perceptron(sizes: Perceptron) -> nn.Module:
    return dense_layers(sizes.features, *sizes.hidden, sizes.classes)


def lenet(sizes: LeNet) -> nn.Module:
    modules = []
    for pair in itertools.pairwise((sizes.colors, *sizes.channels)):
        modules += [nn.Conv2d(*pair, 5), nn.ReLU(), nn.MaxPool2d(2)]
    return nn.Sequential(*modules, nn.Flatten(), dense_layers(sizes.flat_size, sizes.hidden, CLASSES))


def resnet(sizes: ResNet) -> nn.Module:
    modules = []
    for stage, (before, filters) in enumerate(itertools.pairwise((sizes.colors, *sizes.channels))):
        block = Residual(conv_norm(filters, filters, 3), nn.ReLU(), conv_norm(filters, filters, 3))
        modules += [conv_norm(before, filters, 3, stride=2 if stage else 1), nn.ReLU(), block, nn.ReLU()]
    return nn.Sequential(*modules, pooled_head(sizes.channels[-1]))


def mobile(sizes: Mobile) -> nn.Module:
    width = sizes.channels
    modules = [conv_norm(sizes.colors, width, 1), nn.ReLU()]
    for _ in range(sizes.blocks):
        modules += [
            conv_norm(width, width, 3, groups=width),
            nn.ReLU(),
            conv_norm(width, width, 1),
            nn.ReLU(),
        ]
    return nn.Sequential(*modules, pooled_head(width))


class LstmClassifier(nn.Module):
    def __init__(self, sizes: Lstm) -> None:
        super().__init__()
        self.lstm = nn.LSTM(sizes.features, sizes.units, batch_first=True)
        self.lstm.bias_hh_l0.requires_grad_(False).zero_()  # the others have one bias, not two
        self.head = nn.Linear(sizes.units, CLASSES)

    def forward(self, x: Tensor) -> Tensor:
        _, (last, _) = self.lstm(x)
        return self.head(last[0])


class LanguageModel(nn.Module):
    def __init__(self, sizes: Transformer) -> None:
        super().__init__()
        width = sizes.width
        self.positions = nn.Parameter(torch.randn(sizes.length, width))
        self.table = nn.Embedding(sizes.vocabulary, width)  # dense, since fused Adam takes no sparse gradient
        branches = []
        for _ in range(sizes.blocks):
            branches += [
                CausalAttention(width, sizes.heads),
                dense_layers(width, 4 * width, width, activation=nn.GELU),
            ]
        blocks = [Residual(nn.LayerNorm(width), branch, nn.Dropout(sizes.dropout)) for branch in branches]
        self.layers = nn.Sequential(*blocks, nn.LayerNorm(width), nn.Linear(width, sizes.vocabulary))

    def forward(self, tokens: Tensor) -> Tensor:
        return self.layers(self.table(tokens) + self.positions)


class RowProduct(nn.Module):
    def __init__(self, sizes: Embedding) -> None:
        super().__init__()
        self.users = nn.Embedding(sizes.rows, sizes.width, sparse=True)
        self.items = nn.Embedding(sizes.rows, sizes.width, sparse=True)

    def forward(self, pairs: Tensor) -> Tensor:
        # The casts make copies. Given two views of one tensor, torch.compile 2.13 updates the wrong rows.
        return (self.users(pairs[:, 0].long()) * self.items(pairs[:, 1].long())).sum(-1)


class SecondDerivative(nn.Module):
    def __init__(self, sizes: Pinn) -> None:
        super().__init__()
        self.network = dense_layers(1, *sizes.hidden, 1, activation=nn.Tanh)

    def forward(self, x: Tensor) -> Tensor:
        x = x.detach().requires_grad_()
        (slope,) = torch.autograd.grad(self.network(x).sum(), x, create_graph=True)
        return torch.autograd.grad(slope.sum(), x, create_graph=True)[0]


MODELS = {
    Perceptron: perceptron,
    LeNet: lenet,
    ResNet: resnet,
    Mobile: mobile,
    Lstm: LstmClassifier,
    Transformer: LanguageModel,
    Embedding: RowProduct,
    Pinn: SecondDerivative,
}


def cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    return functional.cross_entropy(logits.flatten(0, -2), labels.flatten())


class TorchContender(Peer):
    def __init__(self, workload: Workload, data: Data) -> None:
        super().__init__(workload, data)
        self.device, self.place = ("gpu", "cuda") if torch.cuda.is_available() else ("cpu", "cpu")
        self.inputs, self.targets = map(torch.from_numpy, data)
        if not workload.regression:
            self.targets = self.targets.long()
        if isinstance(workload, ImageClassifier):
            self.inputs = self.inputs.contiguous(memory_format=torch.channels_last)
        torch.manual_seed(0)
        self.network = MODELS[type(workload)](workload).to(self.place, memory_format=torch.channels_last)
        self.error = functional.mse_loss if workload.regression else cross_entropy
        self.trained = [parameter for parameter in self.network.parameters() if parameter.requires_grad]
        if workload.updater == "adam":
            self.optimizer = torch.optim.Adam(self.trained, workload.learning_rate, fused=True)
        else:
            self.optimizer = torch.optim.SGD(self.trained, workload.learning_rate)

    def parameter_sizes(self) -> list[int]:
        return [parameter.numel() for parameter in self.trained]

    def set_parameters(self, arrays: list[np.ndarray]) -> None:
        products = [module for module in self.network.modules() if isinstance(module, nn.Linear | nn.LSTM)]
        outputs_first = {parameter for module in products for parameter in module.parameters()}
        for parameter, array in zip(self.trained, arrays, strict=True):
            if array.ndim == 4:
                array = array.transpose(3, 2, 0, 1).reshape(parameter.shape)  # reshapes depthwise weights
            elif parameter in outputs_first:
                array = array.T
            parameter.detach().copy_(torch.tensor(array))

    def loss_of(self, x: Tensor, y: Tensor) -> Tensor:
        return self.error(self.network(x), y)

    def step(self, x: Tensor, y: Tensor) -> Tensor:
        self.optimizer.zero_grad()
        loss = self.loss_of(x.to(self.place), y.to(self.place))
        loss.backward()
        self.optimizer.step()
        return loss.detach()


class CompiledTorchContender(TorchContender):
    """The same, with the forward and backward passes through `torch.compile`."""

    def __init__(self, workload: Workload, data: Data) -> None:
        super().__init__(workload, data)
        torch.compiler.reset()  # or a second set of sizes would be compiled for dynamic shapes
        self.loss_of = torch.compile(self.loss_of)
