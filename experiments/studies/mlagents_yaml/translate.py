"""From a trainer YAML to our settings, with an account of every key that does not become one."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from visenc.errors import VisencError, suggest
from visenc.experiments.envs.unity.config import SAMPLERS
from visenc.experiments.studies.mlagents_yaml import keys
from visenc.experiments.studies.mlagents_yaml.document import (
    Tree,
    merged,
    number,
    read_document,
    section,
    unflatten,
    whole,
    word,
)


@dataclass
class Translation:
    settings: dict[str, Any] = field(default_factory=dict)  # by our dotted key; `encoder` names an option
    parameters: dict[str, Any] = field(default_factory=dict)  # for env.parameters; a name may hold dots
    no_effect: dict[str, str] = field(default_factory=dict)  # by the file's key, the reason
    refused: dict[str, str] = field(default_factory=dict)


def translate(path: Path, behavior: str | None, task: str | None = None) -> Translation:
    """`behavior` is the user's choice. For a task that is not Unity's, its name picks among several."""
    top, repeated = read_document(path)
    result = Translation(dict(keys.FIXED))
    result.no_effect |= dict.fromkeys(repeated, "it is given twice, and as in ML-Agents only the last counts")
    try:
        _behavior(_pick(top, behavior, task, result), result)
        _parameters(section(top.pop("environment_parameters", None), "environment_parameters"), result)
        _apply(keys.TOP, top, "", result, handled=("behaviors", "default_settings", "environment_parameters"))
    except VisencError as error:
        raise VisencError(f"{path}: {error}") from None
    return result


def _pick(top: Tree, wanted: str | None, task: str | None, result: Translation) -> Tree:
    """Takes the behaviours out of `top`, and returns the chosen one in today's form."""
    behaviors = section(top.pop("behaviors", None), "behaviors")
    shared, flat_default = top.pop("default_settings", None), top.pop("flat_default", None)
    flat_default = behaviors.pop("default", flat_default)
    if not behaviors and shared is None and flat_default is None:
        raise VisencError(
            "it has neither 'behaviors:' nor 'default_settings:'. Is it a trainer configuration?"
        )
    name = wanted.partition("?team=")[0] if wanted else None
    if name is None and len(behaviors) > 1:
        alike = [other for other in behaviors if _letters(other) == _letters(task or "")]
        if not alike:
            how = "env.name" if task else "env.behavior"
            raise VisencError(f"it has several behaviours. Pick one with {how}=NAME: {', '.join(behaviors)}.")
        name = alike[0]
    name = name or next(iter(behaviors), None)
    if name not in behaviors and shared is None and flat_default is None:
        raise VisencError(f"it has no behaviour '{name}'. {suggest(str(name), behaviors)}")
    if name in behaviors and task is None:
        result.settings["env.behavior"] = name
    elif name and behaviors and name not in behaviors:
        result.no_effect["behaviors"] = f"none is named {name}, so the defaults apply"
    if name in behaviors and len(behaviors) > 1:
        result.no_effect[f"behaviors other than {name}"] = "one behaviour is trained at a time"
    own = section(behaviors.get(name or ""), f"behaviors.{name}")
    block, unused = unflatten(section(flat_default, "default") | own)
    result.no_effect |= dict.fromkeys(unused, "its switch is off")
    return merged(section(shared, "default_settings"), block)


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name).lower()


def _behavior(block: Tree, result: Translation) -> None:
    trainer = word(block.pop("trainer_type", "ppo"), "trainer_type")
    if trainer != "ppo":
        result.refused[f"trainer_type: {trainer}"] = "only ppo is supported"
        # Its own hyperparameters would only be listed as unknown.
        block = {
            key: value for key, value in block.items() if key in keys.BEHAVIOR and key != "hyperparameters"
        }
    network = block["network_settings"] = section(block.get("network_settings"), "network_settings")
    memory = network.pop("memory", None)
    result.settings["network.memory"] = None if memory is None else "lstm"
    if memory is not None:
        _apply(keys.MEMORY, memory, "network_settings.memory.", result)
    if block.get("reward_signals") is not None and "extrinsic" not in section(
        block["reward_signals"], "reward_signals"
    ):
        result.refused["reward_signals"] = "without 'extrinsic' there is no reward to learn from"
    _apply(keys.BEHAVIOR, block, "", result)


def _apply(
    rules: keys.Rules, node: Any, where: str, result: Translation, handled: tuple[str, ...] = ()
) -> None:
    given = section(node, where.rstrip("."))
    for key in given:
        if key not in rules:
            known = [
                *rules,
                *handled,
                *{"": ["trainer_type"], "network_settings.": ["memory"]}.get(where, []),
            ]
            home = [name for name, inner in rules.items() if isinstance(inner, dict) and key in inner]
            hint = f"It belongs under '{home[0]}:'." if home else suggest(key, known)
            result.refused[where + key] = f"unknown key. {hint}"
    for key, rule in rules.items():
        value = given.get(key)
        if isinstance(rule, dict):
            _apply(rule, value, f"{where}{key}.", result)
        elif isinstance(rule, keys.Honoured):
            if key in given and value is None and rule.default is not None:
                raise VisencError(f"{where}{key} has no value. Give it one, or remove the line.")
            setting = rule.default if value is None else rule.read(value, where + key)
            if setting is not None:
                result.settings[rule.key] = setting
        elif isinstance(rule, keys.NoEffect) and key in given:
            result.no_effect[where + key] = rule.reason
        elif isinstance(rule, keys.Refused) and key in given:
            # A reward signal that is merely named is on, with its defaults.
            off = str(value).lower() == "false" or (value is None and where != "reward_signals.")
            if not off:
                result.refused[where + key] = rule.reason


def _parameters(parameters: Tree, result: Translation) -> None:
    for name, given in parameters.items():
        where = f"environment_parameters.{name}"
        if isinstance(given, dict) and "curriculum" in given:
            # A dumped configuration.yaml writes every parameter as a curriculum of one lesson.
            lessons = given["curriculum"]
            if not isinstance(lessons, list) or len(lessons) != 1 or len(given) != 1:
                result.refused[f"{where}.curriculum"] = "curricula are not supported"
                continue
            given = section(lessons[0], f"{where}.curriculum").get("value")
        result.parameters[name] = _sampler(given, where) if isinstance(given, dict) else number(given, where)


def _sampler(given: Tree, where: str) -> Tree:
    for key in given.keys() - {"sampler_type", "sampler_parameters"}:
        raise VisencError(
            f"{where} has an unknown key '{key}'. {suggest(key, ['sampler_type', 'sampler_parameters'])}"
        )
    kind = word(given.get("sampler_type"), f"{where}.sampler_type")
    if kind not in SAMPLERS:
        raise VisencError(f"{where} has an unknown sampler '{kind}'. {suggest(kind, SAMPLERS)}")
    sampler: Tree = {"sampler_type": kind}
    for key, value in section(given.get("sampler_parameters"), f"{where}.sampler_parameters").items():
        if key != "intervals":
            sampler[key] = (whole if key == "seed" else number)(value, f"{where}.{key}")
        elif isinstance(value, list) and all(isinstance(pair, list) for pair in value):
            sampler[key] = [[number(end, f"{where}.intervals") for end in pair] for pair in value]
        else:
            raise VisencError(f"{where}.intervals should be a list of pairs, such as [[7, 10], [15, 20]].")
    return sampler
