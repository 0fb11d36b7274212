"""From settings to a running environment. Each kind is imported only when it is asked for."""

import importlib.util

from visenc.errors import VisencError
from visenc.experiments.envs.config import EnvConfig
from visenc.experiments.envs.interface import Env, Split


def make_env(config: EnvConfig, split: Split, seed: int) -> Env:
    if config.kind == "arena":
        from visenc.experiments.envs.arena.env import Arena

        return Arena(config, split, seed)
    if importlib.util.find_spec("gymnasium") is None:
        raise VisencError("env=gymnasium needs Gymnasium: pip install gymnasium")
    from visenc.experiments.envs.gymnasium_env import make_gymnasium

    return make_gymnasium(config, split, seed)
