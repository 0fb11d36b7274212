"""Unity's side of the messages: observations as each package writes them, and the side channels."""

import io
import struct
import uuid
from collections.abc import Callable, Sequence

import numpy as np
from PIL import Image

from visenc.encoders.specs import ActionSpec, SensorSpec
from visenc.experiments.envs.interface import Actions, Array
from visenc.experiments.envs.unity import official
from visenc.experiments.envs.unity.official import Proto
from visenc.experiments.envs.unity.stand_in.scene import Received

# What sets the packages apart: the declared layout, and the order of uncompressed values.
PACKAGES = {
    "1.0.8": ("hwc", "hwc"),
    "2.0.1": ("hwc", "hwc"),
    "3.0.0": ("chw", "hwc"),
    "4.1.0": ("chw", "chw"),
}
LEGACY_PACKAGE = "1.0.8"  # no dimension properties, sensor names or hybrid actions

_ENGINE = uuid.UUID("e951342c-4f7e-11ea-b238-784f4387d1f7")
_PARAMETERS = uuid.UUID("534c891e-810f-11ea-a9d0-822485860400")
_STATS = uuid.UUID("a1d8f7b7-cec8-50f9-b78b-d3e165a78520")
_ENGINE_SETTINGS = (
    ("resolution", "<ii"),
    ("quality_level", "<i"),
    ("time_scale", "<f"),
    ("target_frame_rate", "<i"),
    ("capture_frame_rate", "<i"),
)
_SAMPLERS = ("uniform", "gaussian", "multirangeuniform")
_PROPERTIES = {"hwc": (2, 2, 1), "chw": (1, 2, 2)}


def observation(spec: SensorSpec, values: Array, package: str, compressed: bool) -> Proto:
    """One sensor's message as `package` writes it. `values` is as stored, so an image is [H, W, C]."""
    layout, byte_order = PACKAGES[package]
    message = official.Observation(shape=spec.shape if layout == "chw" else spec.stored_shape)
    if package != LEGACY_PACKAGE:
        message.name = spec.name
        properties = {"image": _PROPERTIES[layout], "entities": (4, 1)}.get(spec.kind, (1,))
        message.dimension_properties.extend(properties)
    if spec.kind != "image":
        message.float_data.data.extend(values.ravel().tolist())
    elif compressed and spec.is_bytes:
        _compress(values, message)
    else:
        ordered = values.transpose(2, 0, 1) if byte_order == "chw" else values
        message.float_data.data.extend((ordered.ravel() / (255 if spec.is_bytes else 1)).tolist())
    return message


def observation_writer(spec: SensorSpec, package: str, compressed: bool) -> Callable[[Array], bytes]:
    """Writes an agent's record that holds only one `observation`. Records are merged by joining their bytes."""

    def write(values: Array) -> bytes:
        message = official.AgentInfo(observations=[observation(spec, values, package, compressed)])
        return bytes(message.SerializeToString())

    if spec.kind == "image" or 0 in spec.shape:
        return write
    # Floats travel as they lie in memory, so only the bytes around them need protobuf, and only once.
    marks = np.full(spec.stored_shape, np.pi, "<f4")
    head, _, tail = write(marks).partition(marks.tobytes())
    return lambda values: (
        head + values.astype("<f4", copy=False).tobytes() + tail
        if values.size == marks.size
        else write(values)
    )


def _compress(frame: Array, message: Proto) -> None:
    channels = frame.shape[2]
    padding = -channels % 3
    if channels == 1:
        frame, mapping = frame.repeat(3, 2), [0, 0, 0]
    else:
        mapping = [*range(channels), *[-1] * padding]
        frame = np.pad(frame, ((0, 0), (0, 0), (0, padding))) if padding else frame
    content = io.BytesIO()
    for first in range(0, frame.shape[2], 3):
        Image.fromarray(frame[..., first : first + 3]).save(content, "PNG", compress_level=1)
    message.compression_type, message.compressed_data = official.PNG, content.getvalue()
    message.compressed_channel_mapping.extend(mapping)


def brain(name: str, actions: ActionSpec, package: str) -> Proto:
    """The BrainParametersProto that announces the behaviour `name`."""
    message = official.BrainParameters(brain_name=name, is_training=True)
    if package == LEGACY_PACKAGE:
        message.vector_action_size_deprecated.extend(actions.branches or [actions.continuous])
        message.vector_action_space_type_deprecated = int(not actions.branches)
    else:
        spec = message.action_spec
        spec.num_continuous_actions, spec.num_discrete_actions = actions.continuous, len(actions.branches)
        spec.discrete_branch_sizes.extend(actions.branches)
    return message


def read_actions(listed: Sequence[Proto], spec: ActionSpec, package: str) -> Actions:
    """The trainer's actions, from the fields that `package` reads."""
    if package == LEGACY_PACKAGE:
        rows = [action.vector_actions_deprecated[:] for action in listed]
    else:
        rows = [action.continuous_actions[:] + action.discrete_actions[:] for action in listed]
    values = np.array(rows, np.float32).reshape(len(rows), spec.continuous + len(spec.branches))
    return Actions(values[:, : spec.continuous], values[:, spec.continuous :].astype(np.int64))


def stats_channel(stats: Sequence[tuple[str, float, int]]) -> bytes:
    """The side channel bytes for statistics, each a name, a value and an aggregation."""
    payloads = [struct.pack(f"<i{len(name)}sfi", len(name), name.encode(), *rest) for name, *rest in stats]
    return b"".join(_STATS.bytes_le + struct.pack("<i", len(payload)) + payload for payload in payloads)


def read_side_channels(content: bytes, received: Received) -> None:
    """Store the engine settings and parameters from `content` in `received`."""
    while content:
        channel, length = struct.unpack_from("<16si", content)
        payload, content = content[20 : 20 + length], content[20 + length :]
        (first,) = struct.unpack_from("<i", payload)
        if channel == _ENGINE.bytes_le:
            name, layout = _ENGINE_SETTINGS[first]
            values = struct.unpack_from(layout, payload, 4)
            received.engine[name] = values if len(values) > 1 else values[0]
        elif channel == _PARAMETERS.bytes_le:
            received.parameters[payload[4 : 4 + first].decode()] = _parameter(payload[4 + first :])


def _parameter(payload: bytes) -> float | tuple[str, int, list[float]]:
    """A number, or a sampler's name, seed and arguments."""
    if struct.unpack_from("<i", payload) == (0,):
        return float(struct.unpack_from("<f", payload, 4)[0])
    seed, sampler = struct.unpack_from("<ii", payload, 4)
    counted = _SAMPLERS[sampler] == "multirangeuniform"
    return _SAMPLERS[sampler], seed, np.frombuffer(payload[16 if counted else 12 :], "<f4").tolist()
