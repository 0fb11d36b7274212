"""Hydra's config loader, which also reads `mlagents_config=FILE` and composes each of several behaviours."""

import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any, cast

from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.config_repository import CachingConfigRepository
from hydra.core.override_parser.types import Override
from hydra.errors import ConfigCompositionException
from omegaconf import DictConfig, OmegaConf, open_dict

from visenc.errors import VisencError, suggest
from visenc.experiments.configuration import behaviors
from visenc.experiments.configuration.behaviors import SECTIONS, is_own, key_of
from visenc.experiments.configuration.mlagents_yaml import layer
from visenc.experiments.configuration.mlagents_yaml.translate import (
    Roster,
    Translation,
    read_roster,
    translate,
)
from visenc.experiments.configuration.overrides import parse_override
from visenc.experiments.envs.settings import split_name
from visenc.experiments.runs.config import ANY_BEHAVIOR
from visenc.text import user_path

_Load = Callable[[list[str]], DictConfig]
# Which keys these have depends on choices that a trainer YAML, or a behaviour, may make.
_CHOSEN_LATER = tuple(f"{section}." for section in SECTIONS)


class UnknownOwnKeyError(ConfigCompositionException):
    """A `behavior` has an override of a `key` that it lacks when it is composed from `overrides`."""

    def __init__(self, behavior: str, key: str, overrides: Sequence[str]) -> None:
        super().__init__(f"Could not override '{key}' for {behavior}.")
        self.behavior, self.key, self.overrides = behavior, key, overrides


def unknown_key(error: Exception) -> str | None:
    """The key, if Hydra's `error` is about an override of one that does not exist."""
    return str(error).split("'")[1] if str(error).startswith("Could not override") else None


class Loader(ConfigLoaderImpl):
    """Every way into Hydra goes through here, so `--cfg job` and sweeps see the same settings as a run."""

    def load_configuration(
        self, config_name: str | None, overrides: list[str], *args: Any, **kwargs: Any
    ) -> DictConfig:
        """Compose as Hydra does, with a trainer YAML's settings wherever `overrides` do not give their own."""
        hydra_load = super().load_configuration

        def load(chosen: list[str]) -> DictConfig:
            config = hydra_load(config_name, chosen, *args, **kwargs)
            if config.hydra.runtime.choices.get("self_play") == "none":
                _keep_self_play_off(config, set(map(key_of, chosen)))
            return config

        shared = [override for override in overrides if not is_own(override)]
        try:
            base = load(shared)
        except ConfigCompositionException:
            base = load([override for override in shared if not key_of(override).startswith(_CHOSEN_LATER)])
            if _is_plain(base, overrides):
                raise
        if _is_plain(base, overrides):
            return base
        config = _Composition(load, base, overrides, self.get_group_options("encoder")).config()
        # A launcher composes again from these.
        config.hydra.overrides.task = [line for line in overrides if line not in config.hydra.overrides.hydra]
        return config

    def _parse_overrides_and_create_caching_repo(
        self, config_name: str | None, overrides: list[str]
    ) -> tuple[list[Override], CachingConfigRepository]:
        parsed, repository = list(map(parse_override, overrides)), CachingConfigRepository(self.repository)
        self._process_config_searchpath(config_name, parsed, repository)
        return parsed, repository


def _keep_self_play_off(config: DictConfig, given: set[str]) -> None:
    """Hydra would merge single settings of it into the null, be they an experiment's or added with `+`."""
    added = [key for key in sorted(given) if key.startswith("self_play.")]
    if added and ("self_play" in given or len(config.get("self_play") or ()) == len(added)):
        raise ConfigCompositionException(f"Could not override '{added[0]}'.")
    if "self_play" in given:
        config.self_play = None


def _is_plain(base: DictConfig, overrides: Sequence[str]) -> bool:
    return (
        base.get("mlagents_config") is None and not base.get("behaviors") and not any(map(is_own, overrides))
    )


class _Composition:
    """Composes each behaviour as a run of its own, from the shared overrides and then its own.

    `base` is the config without the trainer YAML and without any behaviour's own settings.
    """

    def __init__(self, load: _Load, base: DictConfig, overrides: Sequence[str], encoders: list[str]) -> None:
        self._load, self._base, self._encoders = load, base, encoders
        self._shared = [override for override in overrides if not is_own(override)]
        self._is_game = "behavior" in base.env
        self._task = None if base.env.kind == "unity" else str(base.env.name)
        self._path = None if base.get("mlagents_config") is None else user_path(str(base.mlagents_config))
        self._known = None
        if base.env.kind == "team_arena":
            self._known = behaviors.arena_behaviors(_resolved(base.env, "task"))
        self._roster = read_roster(self._path, self._known) if self._path and self._is_game else Roster()
        section = base.get("behaviors") or {}
        self._own = behaviors.from_file(
            OmegaConf.to_container(section) if OmegaConf.is_config(section) else section
        )
        self._typed = behaviors.from_command(
            list(filter(is_own, overrides)), [*self._roster.listed, *self._own]
        )
        self._in_file = dict(self._own)
        for name, lines in self._typed.items():
            self._own[name] = [*self._own.get(name, ()), *lines]

    def config(self) -> DictConfig:
        """The run's whole config."""
        if self._own and not self._is_game:
            raise VisencError(
                f"behaviors is set, but {self._task} has only one behaviour. It needs env=unity, or a game of "
                "the arena such as env=arena/hide_and_seek."
            )
        for name in self._own:
            if self._known and name not in (*self._known, ANY_BEHAVIOR):
                raise VisencError(f"{self._task} has no behaviour '{name}'. {suggest(name, self._known)}")
        if (wanted := self._base.env.get("behavior")) is not None:
            name = split_name(str(wanted))[0]
            if unused := [other for other in self._typed if other not in (name, ANY_BEHAVIOR)]:
                raise VisencError(
                    f"behaviors.{unused[0]} is set, but env.behavior says that only {name} is trained. Drop one."
                )
            return self._alone(name)
        names = self._names()
        if len(names) > 1 or names == [ANY_BEHAVIOR]:
            return self._together(names)
        return self._alone(names[0] if names else None)

    def _own_of(self, name: str | None) -> list[str]:
        """One that has no entry of its own takes that of `ANY_BEHAVIOR`."""
        return self._own.get(
            name or "", [] if name in self._roster.listed else self._own.get(ANY_BEHAVIOR, [])
        )

    def _names(self) -> list[str]:
        """Those that are trained, with `ANY_BEHAVIOR` last. Empty if the game is left to say which one it is."""
        roster = self._roster
        names = list(dict.fromkeys([*roster.listed, *self._own]))
        if roster.has_defaults and names and (len(names) > 1 or not roster.listed):
            names = list(dict.fromkeys([*names, *roster.watched, ANY_BEHAVIOR]))
        if self._known and ANY_BEHAVIOR in names:
            names = list(dict.fromkeys(name for name in [*names, *self._known] if name != ANY_BEHAVIOR))
        others = self._base.env.get("others")
        driven = [str(name) for name in others] if isinstance(others, DictConfig) else []
        # A driver for one team leaves no doubt about the others only if the user has named the behaviour.
        driven += [short for name in driven if (short := split_name(name)[0]) not in self._own]
        if len(names) > 1 and not (names := [name for name in names if name not in driven]):
            raise VisencError(
                "env.others drives every behaviour, so none is left to train. Take one out of it."
            )
        return sorted(names, key=lambda name: name == ANY_BEHAVIOR)

    def _alone(self, name: str | None) -> DictConfig:
        translation = self._translate(name, None)
        self._refuse_keys({name: translation})
        config = self._compose(name, self._shared, translation)
        with open_dict(config):
            config.behaviors = {}
        if name is not None and config.env.behavior is None:
            config.env.behavior = layer.literal(name)
        self._tell({name: translation})
        return config

    def _together(self, names: list[str]) -> DictConfig:
        behaviors.check_names(names)
        translations, faults = {}, {}
        for name in names:
            try:
                translations[name] = self._translate(name, names)
            except VisencError as fault:
                faults[name] = fault
        behaviors.raise_faults(faults, names)
        self._refuse_keys(translations)
        configs = self._compose_each(translations)
        sections = {
            name: {key: _resolved(config, key) for key in SECTIONS if key in config}
            for name, config in configs.items()
        }
        behaviors.share_out_lessons(sections)
        config = configs[names[0]]
        with open_dict(config):
            for key, value in {**sections[names[0]], "behaviors": sections}.items():
                config[key] = layer.literal(value)
            for name, each in configs.items():
                chosen = each.hydra.runtime.choices
                chosen = {f"{group}@{name}": chosen[group] for group in SECTIONS if group in chosen}
                config.hydra.runtime.choices.update(chosen)
        config.env.behavior = None
        if "checkpoint.keep" not in map(key_of, self._shared):
            wishes = [each.settings.get("checkpoint.keep", 0) for each in translations.values() if each]
            config.checkpoint.keep = max(wishes, default=0) or config.checkpoint.keep
        self._tell(translations)
        return config

    def _compose_each(self, translations: dict[str, Translation | None]) -> dict[str, DictConfig]:
        """A shared key, such as PPO's `trainer.beta` beside SAC, goes to the behaviours that have it."""
        configs: dict[str, DictConfig] = {}
        lacking: dict[str, int] = {}
        for name, translation in translations.items():
            shared = self._shared
            while name not in configs:
                try:
                    configs[name] = self._compose(name, shared, translation)
                except ConfigCompositionException as error:
                    key = unknown_key(error)
                    if key is None or isinstance(error, UnknownOwnKeyError) or key not in map(key_of, shared):
                        raise
                    lacking[key] = lacking.get(key, 0) + 1
                    if lacking[key] == len(translations):
                        raise
                    shared = [override for override in shared if key_of(override) != key]
            configs[name].env.behavior = layer.literal(name)  # for settings that refer to it
        return configs

    def _translate(self, name: str | None, among: list[str] | None) -> Translation | None:
        if self._path is None:
            return None
        own = self._own_of(name)
        given, trainer = set(map(key_of, [*self._shared, *own])), None
        if picked := [override for override in own if key_of(override) == "trainer"]:
            trainer = str(self._load(picked).trainer.kind)
        elif "trainer" in given:
            trainer = str(self._base.trainer.kind)
        translation = translate(self._path, name, None if self._roster.listed else self._task, trainer, among)
        if self._task is not None:
            layer.leave_out_unity(translation, self._base.env)
        encoder = translation.settings.get("encoder")
        if encoder and "encoder" not in given and encoder not in self._encoders:
            translation.refused[key := f"vis_encode_type: {encoder}"] = (
                "there is no such encoder; pick one with encoder="
            )
            translation.of_behavior.add(key)
        return translation

    def _compose(self, name: str | None, shared: list[str], translation: Translation | None) -> DictConfig:
        own = self._own_of(name)
        given = set(map(key_of, [*shared, *own]))
        overrides = [*(layer.choices(translation, given) if translation else ()), *shared, *own]
        try:
            config = self._load(overrides)
        except ConfigCompositionException as error:
            if name is not None and (key := unknown_key(error)) and key in map(key_of, own):
                raise UnknownOwnKeyError(name, key, overrides) from None
            raise
        if translation:
            layer.merge(translation, config, given)
        return config

    def _refuse_keys(self, translations: dict[Any, Translation | None]) -> None:
        if self._path:
            layer.refuse_keys(self._path, cast(dict[Any, Translation], translations))

    def _tell(self, translations: dict[Any, Translation | None]) -> None:
        if self._path and (
            note := layer.note_on_keys(self._path, cast(dict[Any, Translation], translations))
        ):
            _tell_once(note)
        given = set(map(key_of, self._shared))
        for name in translations:
            for key in (key for key in map(key_of, self._in_file.get(name, ())) if key in given):
                if key not in map(key_of, self._typed.get(name, ())):
                    _tell_once(f"{name} keeps its own {key}. To change that, set behaviors.{name}.{key}.")


def _resolved(config: DictConfig, key: str) -> Any:
    """Once it is moved under `behaviors`, an interpolation would refer to the first behaviour's settings."""
    node = config[key]
    return OmegaConf.to_container(node, resolve=True) if OmegaConf.is_config(node) else node


@functools.cache
def _tell_once(note: str) -> None:
    """A study composes the same file for each of its runs."""
    print(note, file=sys.stderr)
