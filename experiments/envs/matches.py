"""Who won: one team's matches, read from its own time steps."""

from typing import NamedTuple

import numpy as np

from visenc.experiments.envs.interface import Array, TimeStep


class Results(NamedTuple):
    """One entry for each agent that played to the end of a match."""

    agents: Array  # int64 [m]
    points: Array  # float32 [m]: 1 for a win, 0.5 for a draw, 0 for a loss
    cut_off: (
        Array  # bool [m]: a time limit ended the match, which makes it a draw unless the game says otherwise
    )


class MatchResults:
    """Give `add` every time step of one full name.

    Where the game does not say who won, the sign of an agent's last reward does, as in ML-Agents. An agent that
    leaves while others of its group play on has no result.
    """

    def __init__(self) -> None:
        self._groups: dict[int, int] = {}  # of the agents that are playing

    def add(self, timestep: TimeStep) -> Results | None:
        """The matches that `timestep` ends, if any."""
        playing, results = self._groups, None
        for agent in () if timestep.lost is None else timestep.lost.tolist():
            playing.pop(agent, None)
        if endings := timestep.endings:
            groups = [playing.pop(agent, None) for agent in endings.agents.tolist()]
            going_on = set(playing.values()) - {0}
            over = np.array([group is not None and group not in going_on for group in groups], bool)
            points = endings.result
            if points is None:
                points = np.where(endings.cut_off, np.float32(0.5), (np.sign(endings.reward) + 1) / 2)
            if over.any():
                results = Results(endings.agents[over], points[over], endings.cut_off[over])
        agents = timestep.agents.tolist()
        playing.update(
            zip(
                agents,
                [0] * len(agents) if timestep.groups is None else timestep.groups.tolist(),
                strict=True,
            )
        )
        return results
