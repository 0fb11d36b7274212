"""Policies with every part in play, and ways to damage an ONNX model."""

import copy

import numpy as np
import torch
from onnx import numpy_helper

from support import composed
from visenc.encoders import ActionSpec, RayLayout, SensorSpec
from visenc.encoders.fusion import update_normalizers
from visenc.encoders.policy import Policy
from visenc.encoders.weights import architecture_only
from visenc.experiments.export.exporter import checked_export, random_recording

LAYOUT = RayLayout(2, ("good", "bad"), stacks=2)
CAMERA = SensorSpec("camera", "image", (3, 20, 24))
RAYS = SensorSpec("rays", "rays", (LAYOUT.size,), LAYOUT)
SPEED = SensorSpec("speed", "vector", (2,))
NEAR = SensorSpec("near", "entities", (4, 3))
ACTIONS = {"discrete": ActionSpec(0, (3, 4)), "continuous": ActionSpec(2), "hybrid": ActionSpec(2, (3, 4))}


def lively_policy(sensors, actions, *overrides):
    """As if trained: decided in its actions, and with normalisers that do something."""
    config = composed(
        "network.normalize=true", "network.hidden_units=16", "network.memory_size=12", *overrides
    )
    with architecture_only():
        policy = Policy(sensors, actions, config.encoders, config.network, 0, config.trainer.squashed).eval()
    for layer in filter(None, (policy.head.mean, policy.head.spread, policy.head.logits)):
        layer.weight.data *= 20
    for layer in policy.modules():  # a residual branch that starts switched off would hide its faults
        if isinstance(layer, torch.nn.GroupNorm | torch.nn.BatchNorm2d):
            layer.weight.data.clamp_(min=0.5)
        if hasattr(layer, "gamma"):
            layer.gamma.data.clamp_(min=0.5)
    policy.head.log_std.data -= 0.5
    seen = random_recording(sensors, actions, 32).observations
    update_normalizers(policy, {name: torch.from_numpy(v) for name, v in seen.items()}, torch.arange(32))
    return policy


def parity_of(sensors, actions, *overrides, on_agent=None, rows=36):
    policy = lively_policy(sensors, actions, *overrides)
    return checked_export(policy, on_agent or sensors, random_recording(sensors, actions, rows))


def with_nodes(model, place, *nodes):
    """A copy with `nodes` put in at `place`."""
    model = copy.deepcopy(model)
    for node in reversed(nodes):
        model.graph.node.insert(place, node)
    return model


def rewired(model, old, new):
    """A copy whose nodes read `new` where they read `old`."""
    model = copy.deepcopy(model)
    for node in model.graph.node:
        node.input[:] = [new if name == old else name for name in node.input]
    return model


def with_weights(model, name, values, dtype=np.float32):
    model = copy.deepcopy(model)
    kept = [tensor for tensor in model.graph.initializer if tensor.name != name]
    del model.graph.initializer[:]
    model.graph.initializer.extend([*kept, numpy_helper.from_array(np.array(values, dtype), name)])
    return model


def no_normalizer(model):
    nodes = [node for node in model.graph.node if "normalizer" in node.name]
    raw = next(name for node in nodes for name in node.input if name.startswith("obs_"))
    model = rewired(model, nodes[-1].output[0], raw)
    for node in nodes:
        model.graph.node.remove(node)
    return model
