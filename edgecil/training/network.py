"""The torch module of a graph, with the pooling and the linear classifier that it is trained through."""

import warnings

import torch
from torch import Tensor, nn
from torch.nn import functional

from edgecil_core.audio.front_end import FrontEnd
from edgecil_core.network.embedding import LOUDNESS_EXPONENT, ROOT_OFFSET, sum_down, weighted_moments
from edgecil_core.network.graph import BATCH_NORM_EPSILON, INPUT, Add, Conv, Graph, Pool
from edgecil_core.types import Arrays

DROPOUT = 0.2


class Network(nn.Module):
    def __init__(self, graph: Graph, front_end: FrontEnd, classes: int) -> None:
        super().__init__()
        self.graph, self.band_dropout = graph, DROPOUT
        self._loudness_exponent = LOUDNESS_EXPONENT * float(front_end.deviation[-1])
        self.convs = nn.ModuleDict()
        self.norms = nn.ModuleDict()
        if graph.input_norm:
            self.norms[INPUT] = nn.BatchNorm1d(graph.input_size, BATCH_NORM_EPSILON)
        for conv in graph.convolutions:
            outputs, inputs, frames, bands = graph.kernel_shape(conv)
            groups = outputs if conv.depthwise else 1
            strides = (conv.stride, conv.band_stride)
            (before, _), (below, _) = graph.padding(conv)
            self.convs[conv.name] = nn.Conv2d(
                inputs * groups, outputs, (frames, bands), strides, (before, below), groups=groups, bias=False
            )
            self.norms[conv.name] = nn.BatchNorm2d(outputs, BATCH_NORM_EPSILON)
        # An imported network has no outputs of this kind yet, which torch would warn of.
        with warnings.catch_warnings(action="ignore"):
            self.classifier = nn.Linear(graph.learned_size, classes)

    @classmethod
    def of(cls, graph: Graph, front_end: FrontEnd, weights: Arrays) -> "Network":
        network = cls(graph, front_end, len(weights["classifier.bias"]))
        network.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})
        return network

    def forward(self, features: Tensor) -> Tensor:
        return self.classify(self.embed(features))

    def classify(self, embeddings: Tensor) -> Tensor:
        return self.classifier(functional.dropout(embeddings, DROPOUT, self.training))

    def embed(self, features: Tensor) -> Tensor:
        """[batch, frames, columns] to the learned part of the last window's embedding."""
        return self.pool(features, self.taps(features))

    def pool(self, features: Tensor, taps: Tensor) -> Tensor:
        moments = weighted_moments(self.step_weights(features), taps[:, -self.graph.window :])
        pooled = torch.cat(moments, 2)[:, 0, : self.graph.pooled_size]
        return sum_down((pooled + ROOT_OFFSET).sqrt(), self.graph.learned_size)

    def step_weights(self, features: Tensor) -> Tensor:
        """[batch, 1, steps]: each step's share of the last window's loudness."""
        levels = features[..., -1].unflatten(1, (-1, self.graph.stride)).mean(2)[:, None, -self.graph.window :]
        return torch.softmax(self._loudness_exponent * levels, 2)

    def taps(self, features: Tensor) -> Tensor:
        """[batch, frames, columns] to [batch, steps, channels]. Patches start where there are frames to fill one."""
        graph, columns = self.graph, features[..., : self.graph.input_size].transpose(1, 2)
        columns = self.norms[INPUT](columns) if graph.input_norm else columns
        columns = functional.dropout1d(columns, self.band_dropout, self.training)
        if graph.patch:
            columns = columns.unfold(2, graph.patch.frames, graph.patch.hop).transpose(1, 2).flatten(0, 1)
        # [batch, channels, frames, bands]
        tensors = {INPUT: columns.unflatten(1, (-1, graph.input_bands)).transpose(2, 3)}
        for op in graph.operations:
            source = tensors[op.source]
            if isinstance(op, Add):
                tensors[op.name] = (source + tensors[op.shortcut]).relu_()
            elif isinstance(op, Pool):
                tensors[op.name] = functional.avg_pool2d(source, op.stride)
            else:
                tensors[op.name] = self._convolve(op, source)
        if graph.patch:
            peak = [tensors[graph.taps[-1]].mean(3).amax(2)] if graph.has_peak else []
            means = [tensors[tap].mean((2, 3)) for tap in graph.taps]
            return torch.cat(means + peak, 1).unflatten(0, (len(features), -1))
        steps = (tensors[tap].permute(0, 2, 3, 1).flatten(1, 2) for tap in graph.taps)
        return torch.cat([x.unflatten(1, (features.shape[1] // graph.stride, -1)).mean(2) for x in steps], 2)

    def _convolve(self, conv: Conv, source: Tensor) -> Tensor:
        # The module itself pads what is the same on both sides.
        (before, after), (below, above) = self.graph.padding(conv)
        if any(rest := (0, above - below, self.graph.context(conv), after - before)):
            source = functional.pad(source, rest)
        result = self.norms[conv.name](self.convs[conv.name](source.contiguous(memory_format=torch.channels_last)))
        if conv.ceiling:
            return functional.hardtanh(result, 0, conv.ceiling, inplace=True)
        return result.relu_() if conv.relu else result

    def backbone_parameters(self) -> list[nn.Parameter]:
        return [*self.convs.parameters(), *self.norms.parameters()]

    def backbone_vector(self) -> Tensor:
        return torch.cat([parameter.flatten() for parameter in self.backbone_parameters()])

    def backbone_gradient(self) -> Tensor:
        return torch.cat([p.grad.flatten() for p in self.backbone_parameters() if p.grad is not None])

    def arrays(self) -> Arrays:
        return {name: tensor.cpu().numpy().copy() for name, tensor in self.state_dict().items()}


def classification_loss(logits: Tensor, targets: Tensor) -> Tensor:
    """`targets` is each view's class, or with several labels a view, [batch, classes] of 0 and 1."""
    if targets.ndim == 1:
        return functional.cross_entropy(logits, targets, label_smoothing=0.1)
    return functional.binary_cross_entropy_with_logits(logits, targets, reduction="sum") / len(targets)
