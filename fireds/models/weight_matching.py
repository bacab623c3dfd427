"""Copies the weights of those layers that two networks share."""

import re
from collections import defaultdict
from collections.abc import Mapping

import torch
from torch import Tensor, nn

State = Mapping[str, Tensor]
_Layers = dict[str, dict[str, Tensor]]

# A convolution and its batch norm count as one layer: either is useless without the other.
_LAYER_AND_TENSOR = re.compile(r"(.*?)(?:^|\.)((?:conv\.|bn\.)?[^.]+)")
_NUMBERED = re.compile(r"^model\.(\d+)")
_SPELLINGS = [
    (re.compile(r"^(model\.\d+)\.layer\b"), r"\1"),  # A layer that a part has extended.
    (re.compile(r"^detector\."), ""),  # Our wrapper of torchvision's models.
    (re.compile(r"(_blocks\.\d|rpn\.head\.conv)(\.0)+\."), r"\1."),  # torchvision's, since its weights were saved.
]


def copy_matching_layers(source: State, network: nn.Module) -> tuple[int, int]:
    """How many of the network's trainable layers were filled, and how many it has."""
    own = _layers(network.state_dict(keep_vars=True))
    own = {name: layer for name, layer in own.items() if any(tensor.requires_grad for tensor in layer.values())}
    offered = _layers(source)
    # A layout such as P6 renumbers the layers. The source may have that layout, or the stock one.
    stock_numbers = getattr(network, "yaml", {}).get("stock_layers", {})
    pairs = max(_pairs(own, offered, {}), _pairs(own, offered, stock_numbers), key=len)
    with torch.no_grad():
        for layer, weights in pairs:
            for name, tensor in layer.items():
                tensor.copy_(weights[name])
    return len(pairs), len(own)


def _layers(state: State) -> _Layers:
    layers: _Layers = defaultdict(dict)
    for key, tensor in state.items():
        for spelling, plain in _SPELLINGS:
            key = spelling.sub(plain, key)
        if (parts := _LAYER_AND_TENSOR.fullmatch(key)) and not key.endswith("num_batches_tracked"):
            layers[parts[1]][parts[2]] = tensor
    return layers


def _pairs(own: _Layers, offered: _Layers, numbers: Mapping[int, int | None]) -> list[tuple[State, State]]:
    pairs: list[tuple[State, State]] = []
    for name, layer in own.items():
        other = offered.get(_NUMBERED.sub(lambda found: f"model.{numbers.get(int(found[1]), found[1])}", name), {})
        if _shapes(layer) == _shapes(other):
            pairs.append((layer, other))
    return pairs


def _shapes(layer: State) -> dict[str, torch.Size]:
    return {name: tensor.shape for name, tensor in layer.items()}
