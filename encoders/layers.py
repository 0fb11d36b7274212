"""Layers with ML-Agents' initialisation."""

import math

from torch import nn

ENCODER_GAIN = 1.41


def dense(inputs: int, outputs: int, gain: float = 1.0) -> nn.Linear:
    layer = nn.Linear(inputs, outputs)
    nn.init.normal_(layer.weight, std=gain / math.sqrt(inputs))
    nn.init.zeros_(layer.bias)
    return layer


def swish_layers(inputs: int, width: int, count: int) -> nn.Sequential:
    layers: list[nn.Module] = []
    for index in range(count):
        layers += [dense(width if index else inputs, width), nn.SiLU()]
    return nn.Sequential(*layers)
