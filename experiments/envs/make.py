"""From settings to a running environment. Each kind is imported only when it is asked for."""

import importlib.util

from visenc.errors import VisencError
from visenc.experiments.envs.config import EnvConfig
from visenc.experiments.envs.interface import Env, Split
from visenc.experiments.envs.players import OpenRun


def make_env(config: EnvConfig, split: Split, seed: int, open_run: OpenRun | None = None) -> Env:
    if config.kind == "arena":
        from visenc.experiments.envs.arena.env import Arena

        return Arena(config, split, seed)
    if config.kind == "unity":
        from visenc.experiments.envs.unity.env import UnityEnv

        return UnityEnv(config, split, seed, open_run)
    if importlib.util.find_spec("gymnasium") is None:
        raise VisencError("env=gymnasium needs Gymnasium: pip install gymnasium")
    from visenc.experiments.envs.gymnasium_env import make_gymnasium

    return make_gymnasium(config, split, seed)
