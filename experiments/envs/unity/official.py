"""All that we take from `mlagents-envs`, and the one repair that it needs.

Its generated `*_pb2` modules build their descriptors in a way that protobuf 4 and later refuse, while wandb
and onnx need a later protobuf. Each of them also holds its whole schema as one literal, so we load them from
that. Import `mlagents_envs` only through this module.
"""

import ast
import importlib
import os
import re
import sys
import warnings
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool
from google.protobuf.internal import builder

Proto = Any  # a message; the generated classes carry no types

_SCHEMA = re.compile(r"serialized_pb=_b\((.*)\)")


class _SchemaLoader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        literal = _SCHEMA.search(Path(self.path).read_text("utf-8"))
        if literal is None:  # generated recently enough to load by itself
            return super().exec_module(module)
        schema = ast.literal_eval(literal[1]).encode("latin1")
        for dependency in descriptor_pb2.FileDescriptorProto.FromString(schema).dependency:
            importlib.import_module(dependency.removesuffix(".proto").replace("/", ".") + "_pb2")
        names = vars(module)
        names["DESCRIPTOR"] = file = descriptor_pool.Default().AddSerializedFile(schema)
        builder.BuildMessageAndEnumDescriptors(file, names)
        builder.BuildTopDescriptorsAndMessages(file, module.__name__, names)


class _SchemaFinder:
    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        if not (name.startswith("mlagents_envs.") and name.endswith("_pb2")):
            return None
        spec = PathFinder.find_spec(name, path)
        if spec and spec.origin:
            spec.loader = _SchemaLoader(name, spec.origin)
        return spec


sys.meta_path.insert(0, _SchemaFinder)
# gRPC would print to the terminal whenever a port is taken or a player is launched.
os.environ.setdefault("GRPC_VERBOSITY", "NONE")
os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")


def _take(module: str, name: str) -> Any:
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # of distutils
        return getattr(importlib.import_module(f"mlagents_envs.{module}"), name)


def _message(module: str, name: str) -> Any:
    return _take(f"communicator_objects.{module}_pb2", name)


UnityEnvironment = _take("environment", "UnityEnvironment")
UnityException = _take("exception", "UnityException")
validate_environment_path = _take("env_utils", "validate_environment_path")

IncomingMessage = _take("side_channel", "IncomingMessage")
EngineChannel = _take("side_channel.engine_configuration_channel", "EngineConfigurationChannel")
ParametersChannel = _take("side_channel.environment_parameters_channel", "EnvironmentParametersChannel")
StatsChannel = _take("side_channel.stats_side_channel", "StatsSideChannel")

UnityMessage = _message("unity_message", "UnityMessageProto")
ActionList = _message("unity_rl_input", "UnityRLInputProto").ListAgentActionProto
AgentInfo = _message("agent_info", "AgentInfoProto")
Observation = _message("observation", "ObservationProto")
BrainParameters = _message("brain_parameters", "BrainParametersProto")
DemonstrationMeta = _message("demonstration_meta", "DemonstrationMetaProto")
AgentInfoActionPair = _message("agent_info_action_pair", "AgentInfoActionPairProto")

SERVICE, METHOD = "communicator_objects.UnityToExternalProto", "Exchange"
CONTINUE, CLOSE = 200, 400  # a header's status
RESET: int = _message("command", "RESET")
PNG: int = _message("observation", "PNG")
GOAL_SIGNAL: int = _message("observation", "GOAL_SIGNAL")
MAX_MESSAGE_BYTES = 2**31 - 1  # protobuf's own limit; gRPC's default is 4 MiB
