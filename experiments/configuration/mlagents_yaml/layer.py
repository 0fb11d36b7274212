"""A trainer YAML's settings, laid between the presets and the command line."""

import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf, open_dict

from visenc.errors import VisencError
from visenc.experiments.configuration.mlagents_yaml.translate import Translation


def choices(translation: Translation, given: set[str]) -> list[str]:
    """The file's options of the config groups that are not `given` on the command line, as overrides."""
    groups = {
        "encoder": translation.settings.get("encoder"),
        "trainer": translation.trainer,
        "self_play": translation.self_play and "default",
        "aids": translation.aids and f"[{','.join(translation.aids)}]",
    }
    return [f"{group}={option}" for group, option in groups.items() if option and group not in given]


def refuse_keys(path: Path, translations: Mapping[Any, Translation]) -> None:
    """Stop at the keys that cannot be honoured, those of all behaviours at once."""
    if listed := _listed(translations, lambda translation: translation.refused):
        raise VisencError(
            f"{path} has keys that visenc cannot honour, and ignoring them would change what is learnt:"
            f"{listed}\nRemove or correct them to train without."
        )


def note_on_keys(path: Path, translations: Mapping[Any, Translation]) -> str:
    """The note on the keys without effect, which is empty if there are none."""
    listed = _listed(translations, lambda translation: translation.no_effect)
    return listed and f"These keys of {path} have no effect here:{listed}"


def _listed(translations: Mapping[Any, Translation], reasons: Callable[[Translation], dict[str, str]]) -> str:
    """A line for each key. Among several behaviours, it names those that have the key."""
    lines: dict[tuple[str, str], list[str]] = {}
    for name, translation in translations.items():
        for key, reason in reasons(translation).items():
            named = len(translations) > 1 and key in translation.of_behavior
            lines.setdefault((key, reason), []).extend([name] * named)
    whose = {line: f" ({', '.join(names)})" if names else "" for line, names in lines.items()}
    return "".join(f"\n  {key}{names}: {reason}" for (key, reason), names in whose.items())


def leave_out_unity(translation: Translation, env: DictConfig) -> None:
    """Take out of `translation` what only Unity can honour, with a note or a refusal."""
    if translation.parameters and "parameters" not in env:
        translation.refused["environment_parameters"] = "they need env=unity or an arena task"
    if "env.path" in translation.settings:
        translation.refused["env_settings.env_path"] = "it needs env=unity"
    for key in [key for key in translation.settings if key.startswith("env.")]:
        del translation.settings[key]
        translation.no_effect["env_settings and engine_settings"] = "apart from the seed, they need env=unity"


def merge(translation: Translation, config: DictConfig, given: set[str]) -> None:
    """Put the file's settings into `config`, but for the keys that are `given` on the command line."""
    settings = dict(translation.settings)
    settings.pop("encoder", None)
    if any(key.partition(".")[0] == "budget" for key in given):
        del settings["budget.steps"]
    else:
        settings |= {"budget.seconds": None, "budget.flops": None}
    for key, value in settings.items():
        if key not in given and _is_on(key, config):
            OmegaConf.update(config, key, literal(value), merge=False)
    if translation.curriculum and "aids" not in given:
        with open_dict(config):
            config.aids.curriculum = literal(translation.curriculum)
    if translation.parameters:
        own = OmegaConf.to_container(config.env.parameters)
        assert isinstance(own, dict)
        for name, value in translation.parameters.items():
            if not given & {"env.parameters", f"env.parameters.{name}"} or name not in own:
                partly = any(key.startswith(f"env.parameters.{name}.") for key in given)
                own[name] = value | own[name] if partly and isinstance(value, dict) else value
        with open_dict(config):
            config.env.parameters = own


def _is_on(key: str, config: DictConfig) -> bool:
    """`aids=` and `self_play=` on the command line say what is on. The file still sets what is."""
    section, _, rest = key.partition(".")
    if section == "aids":
        return rest.partition(".")[0] in config.aids
    return section != "self_play" or config.get("self_play") is not None


def literal(value: Any) -> Any:
    """`value` with text that stays text, even if it looks like an interpolation."""
    if isinstance(value, dict):
        return {key: literal(entry) for key, entry in value.items()}
    if isinstance(value, list):
        return [literal(entry) for entry in value]
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", value) if isinstance(value, str) else value
