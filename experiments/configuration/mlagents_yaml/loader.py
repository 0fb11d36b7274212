"""Hydra's config loader, with `mlagents_config=FILE` laid between the presets and the command line."""

import functools
import re
import sys
from typing import Any

from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.config_repository import CachingConfigRepository
from hydra.core.override_parser.types import Override
from hydra.errors import ConfigCompositionException
from omegaconf import DictConfig, OmegaConf, open_dict

from visenc.errors import VisencError
from visenc.experiments.configuration.mlagents_yaml.translate import Translation, translate
from visenc.experiments.configuration.overrides import parse_override
from visenc.text import user_path


class TrainerYamlLoader(ConfigLoaderImpl):
    """Every way into Hydra goes through here, so `--cfg job` and sweeps see the same settings as a run."""

    def load_configuration(
        self, config_name: str | None, overrides: list[str], *args: Any, **kwargs: Any
    ) -> DictConfig:
        """Compose as Hydra does, with the file's settings wherever `overrides` do not give their own."""
        load = functools.partial(super().load_configuration, config_name)
        try:
            config = load(overrides, *args, **kwargs)
        except ConfigCompositionException:
            # An override may be of a trainer, an aid or self-play that only the file turns on.
            later = ("trainer.", "aids.", "self_play.")
            config = load([o for o in overrides if not o.startswith(later)], *args, **kwargs)
            if config.get("mlagents_config") is None:
                raise
        if config.get("mlagents_config") is None:
            return config
        path = user_path(str(config.mlagents_config))
        given = {parse_override(override).key_or_group for override in overrides}
        is_unity = config.env.kind == "unity"
        behavior = str(config.env.behavior) if is_unity and config.env.behavior is not None else None
        trainer = str(config.trainer.kind) if "trainer" in given else None
        translation = translate(path, behavior, None if is_unity else str(config.env.name), trainer)
        if not is_unity:
            _leave_out_unity(translation, config.env.kind)
        encoder, refused = translation.settings.pop("encoder", None), translation.refused
        if encoder and "encoder" not in given and encoder not in self.get_group_options("encoder"):
            refused[f"vis_encode_type: {encoder}"] = "there is no such encoder; pick one with encoder="
        if refused:
            raise VisencError(
                f"{path} has keys that visenc cannot honour, and ignoring them would change what is learnt:"
                f"{_listed(refused)}\nRemove or correct them to train without."
            )
        groups = {
            "encoder": encoder,
            "trainer": translation.trainer,
            "self_play": translation.self_play and "default",
            "aids": translation.aids and f"[{','.join(translation.aids)}]",
        }
        chosen = [f"{group}={option}" for group, option in groups.items() if option and group not in given]
        config = load([*chosen, *overrides], *args, **kwargs)
        _merge(translation, config, given)
        if translation.no_effect:
            _tell_once(f"These keys of {path} have no effect here:{_listed(translation.no_effect)}")
        return config

    def _parse_overrides_and_create_caching_repo(
        self, config_name: str | None, overrides: list[str]
    ) -> tuple[list[Override], CachingConfigRepository]:
        parsed, repository = list(map(parse_override, overrides)), CachingConfigRepository(self.repository)
        self._process_config_searchpath(config_name, parsed, repository)
        return parsed, repository


def _listed(reasons: dict[str, str]) -> str:
    return "".join(f"\n  {key}: {reason}" for key, reason in reasons.items())


def _leave_out_unity(translation: Translation, kind: str) -> None:
    if translation.parameters and kind != "arena":
        translation.refused["environment_parameters"] = "they need env=unity or an arena task"
    if "env.path" in translation.settings:
        translation.refused["env_settings.env_path"] = "it needs env=unity"
    for key in [key for key in translation.settings if key.startswith("env.")]:
        del translation.settings[key]
        translation.no_effect["env_settings and engine_settings"] = "apart from the seed, they need env=unity"


def _merge(translation: Translation, config: DictConfig, given: set[str]) -> None:
    settings = translation.settings
    if any(key.partition(".")[0] == "budget" for key in given):
        del settings["budget.steps"]
    else:
        settings |= {"budget.seconds": None, "budget.flops": None}
    if "env.behavior" in settings and config.env.behavior is not None:
        del settings["env.behavior"]
    for key, value in settings.items():
        if key not in given and _is_on(key, config):
            OmegaConf.update(config, key, _literal(value), merge=False)
    if translation.curriculum and "aids" not in given:
        with open_dict(config):
            config.aids.curriculum = _literal(translation.curriculum)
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


def _literal(value: Any) -> Any:
    """Text from the file stays text, even if it looks like an interpolation."""
    if isinstance(value, dict):
        return {key: _literal(entry) for key, entry in value.items()}
    if isinstance(value, list):
        return [_literal(entry) for entry in value]
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", value) if isinstance(value, str) else value


@functools.cache
def _tell_once(note: str) -> None:
    """A study composes the same file for each of its runs."""
    print(note, file=sys.stderr)
