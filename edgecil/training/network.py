"""The torch module of a graph, with the pooling and the linear classifier that it is trained through."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from edgecil.core.embedding import LOUDNESS_EXPONENTS, ROOT_OFFSET, WINDOW_STEPS, weighted_moments
from edgecil.core.frontend import FrontEnd
from edgecil.core.graph import BATCH_NORM_EPSILON, INPUT, Add, Graph
from edgecil.core.units import Arrays

DROPOUT = 0.2


class Network(nn.Module):
    def __init__(self, graph: Graph, front_end: FrontEnd, classes: int) -> None:
        super().__init__()
        self.graph = graph
        self._loudness_exponent = LOUDNESS_EXPONENTS[0] * float(front_end.deviation[-1])
        self.convs = nn.ModuleDict()
        self.norms = nn.ModuleDict()
        for conv in graph.convolutions:
            inputs = graph.channels(conv.source)
            self.convs[conv.name] = nn.Conv1d(inputs, conv.channels, conv.kernel, conv.stride, bias=False)
            self.norms[conv.name] = nn.BatchNorm1d(conv.channels, BATCH_NORM_EPSILON)
        self.classifier = nn.Linear(2 * graph.output_channels, classes)

    def forward(self, features: Tensor) -> Tensor:
        return self.classifier(functional.dropout(self.embed(features), DROPOUT, self.training))

    def embed(self, features: Tensor) -> Tensor:
        """[batch, frames, columns] to the learned part of the last window's embedding, [batch, 2 * channels]."""
        mfccs = features[..., : self.graph.input_channels].transpose(1, 2)
        taps = self.taps(functional.dropout1d(mfccs, DROPOUT, self.training))[:, -WINDOW_STEPS:]
        levels = features[..., -1].unflatten(1, (-1, self.graph.stride)).mean(2)[:, None, -WINDOW_STEPS:]
        moments = weighted_moments(torch.softmax(self._loudness_exponent * levels, 2), taps)
        return (torch.cat(moments, 2)[:, 0] + ROOT_OFFSET).sqrt()

    def taps(self, mfccs: Tensor) -> Tensor:
        """[batch, coefficients, frames] to [batch, steps, channels]."""
        tensors = {INPUT: mfccs}
        for operation in self.graph.operations:
            source = tensors[operation.source]
            if isinstance(operation, Add):
                tensors[operation.name] = (source + tensors[operation.shortcut]).relu_()
            else:
                convolved = self.convs[operation.name](functional.pad(source, (operation.context, 0)))
                result = self.norms[operation.name](convolved)
                tensors[operation.name] = result.relu_() if operation.relu else result
        means = [tensors[tap].unflatten(2, (-1, self.graph.frames_per_step(tap))).mean(3) for tap in self.graph.taps]
        return torch.cat(means, 1).transpose(1, 2)

    def backbone_parameters(self) -> list[nn.Parameter]:
        return [*self.convs.parameters(), *self.norms.parameters()]

    def backbone_vector(self) -> Tensor:
        return torch.cat([parameter.flatten() for parameter in self.backbone_parameters()])

    def backbone_gradient(self) -> Tensor:
        return torch.cat([p.grad.flatten() for p in self.backbone_parameters() if p.grad is not None])

    def arrays(self) -> Arrays:
        return {name: tensor.cpu().numpy().copy() for name, tensor in self.state_dict().items()}

    def load_arrays(self, arrays: Arrays) -> None:
        self.load_state_dict({name: torch.tensor(array) for name, array in arrays.items()})
