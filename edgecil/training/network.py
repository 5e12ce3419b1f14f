"""The torch module of a graph, with the pooling and the linear classifier that it is trained through."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from edgecil.core.embedding import LOUDNESS_EXPONENT, ROOT_OFFSET, fold, folded_size, weighted_moments
from edgecil.core.frontend import FrontEnd
from edgecil.core.graph import BATCH_NORM_EPSILON, INPUT, Add, Graph, Pool
from edgecil.core.units import Arrays

DROPOUT = 0.2


class Network(nn.Module):
    def __init__(self, graph: Graph, front_end: FrontEnd, classes: int) -> None:
        super().__init__()
        self.graph = graph
        self._loudness_exponent = LOUDNESS_EXPONENT * float(front_end.deviation[-1])
        self.convs = nn.ModuleDict()
        self.norms = nn.ModuleDict()
        if graph.input_norm:
            self.norms[INPUT] = nn.BatchNorm1d(graph.input_size, BATCH_NORM_EPSILON)
        for conv in graph.convolutions:
            outputs, inputs, frames, bands = graph.kernel_shape(conv)
            self.convs[conv.name] = nn.Conv2d(
                inputs, outputs, (frames, bands), (conv.stride, 1), (0, bands // 2), bias=False
            )
            self.norms[conv.name] = nn.BatchNorm2d(outputs, BATCH_NORM_EPSILON)
        self.classifier = nn.Linear(folded_size(2 * graph.output_channels), classes)

    @classmethod
    def of(cls, graph: Graph, front_end: FrontEnd, weights: Arrays) -> "Network":
        network = cls(graph, front_end, len(weights["classifier.bias"]))
        network.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})
        return network

    def forward(self, features: Tensor) -> Tensor:
        return self.classifier(functional.dropout(self.embed(features), DROPOUT, self.training))

    def embed(self, features: Tensor) -> Tensor:
        """[batch, frames, columns] to the learned part of the last window's embedding."""
        window = self.graph.window
        taps = self.taps(features[..., : self.graph.input_size])[:, -window:]
        levels = features[..., -1].unflatten(1, (-1, self.graph.stride)).mean(2)[:, None, -window:]
        moments = weighted_moments(torch.softmax(self._loudness_exponent * levels, 2), taps)
        return fold((torch.cat(moments, 2)[:, 0] + ROOT_OFFSET).sqrt())

    def taps(self, inputs: Tensor) -> Tensor:
        """[batch, frames, input size] to [batch, steps, channels]."""
        graph, columns = self.graph, inputs.transpose(1, 2)
        columns = functional.dropout1d(
            self.norms[INPUT](columns) if graph.input_norm else columns, DROPOUT, self.training
        )
        # [batch, channels, frames, bands]
        tensors = {INPUT: columns.unflatten(1, (-1, graph.input_bands)).transpose(2, 3)}
        for op in graph.operations:
            source = tensors[op.source]
            if isinstance(op, Add):
                tensors[op.name] = (source + tensors[op.shortcut]).relu_()
            elif isinstance(op, Pool):
                tensors[op.name] = functional.avg_pool2d(source, op.stride)
            else:
                padded = functional.pad(source, (0, 0, op.context, 0)).contiguous(memory_format=torch.channels_last)
                result = self.norms[op.name](self.convs[op.name](padded))
                tensors[op.name] = result.relu_() if op.relu else result
        steps = (tensors[tap].permute(0, 2, 3, 1).flatten(1, 2) for tap in graph.taps)
        return torch.cat([x.unflatten(1, (inputs.shape[1] // graph.stride, -1)).mean(2) for x in steps], 2)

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
