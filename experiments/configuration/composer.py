"""The edge where Hydra composes a config and it becomes typed settings."""

import functools
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, cast

import hydra.version
import yaml
from hydra._internal.hydra import Hydra
from hydra._internal.sources_registry import SourcesRegistry
from hydra._internal.utils import create_config_search_path
from hydra.core.config_search_path import SearchPathQuery
from hydra.core.config_store import ConfigStore
from hydra.core.override_parser.types import Override
from hydra.errors import HydraException, MissingConfigException
from hydra.types import RunMode
from omegaconf import MISSING, DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from visenc.encoders.catalogue import GROUPS, registered, shipped
from visenc.errors import VisencError, suggest
from visenc.experiments.configuration.behaviors import CLOSED_SECTIONS, SECTIONS, raise_faults
from visenc.experiments.configuration.loader import Loader, UnknownOwnKeyError, unknown_key
from visenc.experiments.configuration.overrides import parse_override
from visenc.experiments.configuration.reuse import resolve_reuse
from visenc.experiments.configuration.schema import FOLDER_KEYS
from visenc.experiments.configuration.user_files import UserFiles
from visenc.experiments.runs.config import BehaviorConfig, RunConfig, SelfPlayConfig, flatten
from visenc.experiments.runs.defaults import keep_earlier_defaults
from visenc.settings import parse
from visenc.targets import extend_import_path, target_of
from visenc.text import output_path, user_path

_PACKAGED = "pkg://visenc.conf"
_STUDY_KEYS = ("hydra", "study", "study_dir", "mlagents_config")
# Sections whose keys the user names.
_OPEN_SECTIONS = (
    *("aids.curriculum.", "env.cameras.", "env.kwargs.", "env.parameters.", "env.sensors."),
    *("env.training_kwargs.", "study.per_arm.", "study.per_encoder.", "study.tuning.space."),
)


class Composer:
    """Turns overrides into settings. Its Hydra is its own, so it works in a notebook or in another Hydra app."""

    def __init__(self, config_dir: str | Path | None = None, config_name: str | None = None) -> None:
        self.config_name = config_name or "config"
        self._config_dir = user_path(config_dir).absolute() if config_dir else None
        self._own = UserFiles("command-line", str(self._config_dir)) if self._config_dir else None
        if not hydra.version.base_at_least("1.2"):
            hydra.version.setbase("1.3")
        _offer_plug_ins()
        search_path = create_config_search_path(_PACKAGED)
        if self._config_dir:
            if not self._config_dir.is_dir():
                raise VisencError(f"The config folder {self._config_dir} does not exist.")
            SourcesRegistry.instance().register(UserFiles)
            anchor = SearchPathQuery(provider="schema")
            search_path.prepend("command-line", f"user://{self._config_dir}", anchor)
        self.hydra = Hydra("visenc", Loader(search_path))
        # A user's encoder or task may lie beside their configs, or where they typed the command.
        self.import_paths = [str(folder) for folder in (self._config_dir, Path.cwd()) if folder]
        extend_import_path(self.import_paths)

    def load(self, overrides: Sequence[str]) -> DictConfig:
        """The whole config, Hydra's own section included."""
        loader = self.hydra.config_loader
        with self.explaining(overrides):
            config = loader.load_configuration(self.config_name, list(overrides), RunMode.RUN)
        self._refuse_hidden_files(config)
        return config

    def run_config(self, overrides: Sequence[str], study: Path | None = None) -> RunConfig:
        """The checked settings of the run that `overrides` describe. `study` is its study's folder, if any."""
        return self.typed(self.load(overrides), study)

    def typed(self, config: DictConfig, study: Path | None = None) -> RunConfig:
        """The run's part of a loaded config, checked."""
        keys = [str(key) for key in config if key not in _STUDY_KEYS]
        if "experiment" in keys:
            raise VisencError("An experiment's file must start with the line '# @package _global_'.")
        values = {key: self.plain(config, key) for key in keys}
        if behaviors := values.pop("behaviors", None):
            return self._typed_together(values, behaviors)
        run = resolve_reuse(parse(RunConfig, values), self.import_paths)
        return keep_earlier_defaults(run, values, study)

    def _typed_together(self, values: dict[str, Any], behaviors: dict[str, Any]) -> RunConfig:
        """Each behaviour is checked as a run of its own would be."""
        runs, faults = {}, {}
        for name, sections in behaviors.items():
            try:
                runs[name] = resolve_reuse(parse(RunConfig, values | sections), self.import_paths)
            except VisencError as fault:
                faults[name] = fault
        raise_faults(faults, behaviors)
        own = {
            name: BehaviorConfig(**{key: getattr(run, key) for key in SECTIONS}) for name, run in runs.items()
        }
        return next(iter(runs.values())).model_copy(update={"behaviors": own})

    def plain(self, config: DictConfig, key: str) -> Any:
        """`config[key]` as plain Python values, with interpolations resolved."""
        with self.explaining(()):
            node = config[key]
            if key in FOLDER_KEYS and isinstance(node, str) and node.startswith("~"):
                return str(output_path(node))
            if not OmegaConf.is_config(node):
                return node
            for name, value in flatten({key: OmegaConf.to_container(node)}).items():
                if value == MISSING:
                    raise VisencError(f"{name} has no value. Add {name}=... to the command.")
            return OmegaConf.to_container(node, resolve=True)

    def parse(self, overrides: Sequence[str]) -> list[Override]:
        """`overrides` in Hydra's form, with names and paths as they were typed."""
        return [parse_override(override, self.hydra.config_loader) for override in overrides]

    @contextmanager
    def explaining(self, overrides: Sequence[str]) -> Iterator[None]:
        """Turns Hydra's errors into short ones that offer the nearest name."""
        try:
            yield
        except MissingConfigException as error:
            group, _, option = (error.missing_cfg_file or "").partition("/")
            if not option:
                raise VisencError(str(error).split("\n\n")[0]) from None
            hint = suggest(option, self.options(group))
            if self._own and (file := self._own.misnamed(f"{group}/{option}")):
                hint = f"If it is {file}, rename that to {Path(self._own.path, group, option)}.yaml."
            raise VisencError(f"There is no {group} '{option}'. {hint}") from None
        except UnknownOwnKeyError as error:
            self._explain_unknown_key(error.key, error.overrides, f"behaviors.{error.behavior}.")
            raise VisencError(str(error)) from None
        except (HydraException, OmegaConfBaseException, yaml.YAMLError, ValueError) as error:
            if key := unknown_key(error):
                self._explain_unknown_key(key, overrides)
            cause = f"\n{error.__cause__}" if isinstance(error.__cause__, OmegaConfBaseException) else ""
            lines = f"{error}{cause}".splitlines()
            raise VisencError("\n".join(line for line in lines if "_type=" not in line)[:1000]) from None

    def options(self, group: str) -> list[str]:
        """Every option of a config group, those in subfolders too."""
        loader = self.hydra.config_loader
        names = loader.get_group_options(group)
        for folder in loader.list_groups(group):
            names += [f"{folder}/{name}" for name in self.options(f"{group}/{folder}")]
        return [name for name in names if not name.endswith("base")]

    def _explain_unknown_key(self, key: str, overrides: Sequence[str], own: str = "") -> None:
        """`own` is what stood in front of `key`, if that was given for one behaviour."""
        groups = self.hydra.config_loader.list_groups("")
        choices = [override for override in overrides if override.partition("=")[0] in groups]
        if key in groups:
            return
        config = cast(dict[str, Any], OmegaConf.to_container(self.load(choices)))
        config.pop("behaviors", None)
        known = [*flatten(config), *groups, *(f"self_play.{name}" for name in SelfPlayConfig.model_fields)]
        known = list(dict.fromkeys(known))
        # The right name in the wrong section is nearer than any look-alike.
        moved = [name for name in known if name.rpartition(".")[2] == key.rpartition(".")[2]]
        ours = [name for name in moved if not name.startswith("hydra.")]
        hint = f"Did you mean '{ours[0]}'?" if len(ours) == 1 else suggest(key, known)
        if not hint.startswith("Did"):
            hint = "'visenc train --cfg job' lists the keys."
        section, _, rest = key.partition(".")
        aid = rest.partition(".")[0]
        plus = f"+{own}" if own else ""
        if key.startswith(_OPEN_SECTIONS):
            hint = f"To add it, write +{key}=..."
        elif section == "aids" and aid not in config["aids"] and aid in self.options("aids"):
            hint = f"Turn that aid on first: {plus}aids={aid}, or aids=[{aid},...] beside others."
        elif section == "self_play" and key in known:
            hint = f"Self-play is off, so turn it on first: {plus}self_play=default."
        elif own and section not in CLOSED_SECTIONS:
            hint += f" To add it, write ++{own}{key}=..."
        raise VisencError(f"There is no setting '{own}{key}'. {hint}") from None

    def _refuse_hidden_files(self, config: DictConfig) -> None:
        """Hydra prefers a packaged file to a user's of the same name, and would not say so."""
        if self._own is None:
            return
        packaged = next(s for s in self.hydra.config_loader.get_sources() if s.provider == "main")
        for choice, option in config.hydra.runtime.choices.items():
            group = choice.partition("@")[0]  # a behaviour's own stand under `arm@NAME`
            name = f"{group}/{option}"
            if (own := self._own.file(name)) and packaged.is_config(name):
                ours, theirs = (source.load_config(name).config for source in (packaged, self._own))
                if OmegaConf.to_container(ours) != OmegaConf.to_container(theirs):
                    raise VisencError(f"{own} is hidden by visenc's own {group} of that name. Rename yours.")


@functools.cache
def _offer_plug_ins() -> None:
    """Encoders that other packages register become options of their config group."""
    for group in GROUPS:
        for name, config in registered(group).items():
            if name in shipped(group):
                hidden = f"{config['_target_']} is hidden by visenc's own {group} '{name}'."
                warnings.warn(hidden, stacklevel=1)
            else:
                ConfigStore.instance().store(name, config, group)


def offer_class(group: str, cls: type) -> str:
    """Make `cls` an option of a config group, and return the option's name."""
    target = target_of(cls)
    option = f"class-{target.replace('.', '-')}"
    ConfigStore.instance().store(option, {"_target_": target}, group)
    return f"'{option}'"
