"""Who meets whom in a study's tournament, and the stored results. Importing this loads neither torch nor numba."""

import hashlib
import itertools
import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import Field, NonNegativeInt, PositiveInt

from visenc.experiments.runs import damage
from visenc.experiments.runs.damage import Record, UnreadableError
from visenc.experiments.runs.files import write_json
from visenc.experiments.studies.analysis.records import Run

REFERENCES = {"random": "random policy", "scripted": "scripted solver"}
CLIP = "match.gif"
_SUMMARY = "tournament.json"
_MEND = "Repeat the study's command to play it again."


class Player(NamedTuple):
    """One seed of a contender, or a reference, which has no seed."""

    contender: str
    seed: int | None
    key: str  # the same for as long as the run's settings, seed and code are
    stamp: str = ""  # another one after the run was trained again

    @classmethod
    def of(cls, run: Run) -> "Player":
        """The final policy of a finished run, wherever its folder lies and whatever it is called."""
        assert run.config is not None
        key = _digest([run.config.fingerprint(), run.seed, run.result.get("sources", {})])
        made = [run.result.get(name) for name in ("steps", "updates", "train_seconds", "eval", "build")]
        return cls(run.contender, run.seed, key, _digest(made))

    @classmethod
    def reference(cls, name: str) -> "Player":
        """`random` or `scripted`."""
        return cls(REFERENCES[name], None, name)

    def __str__(self) -> str:
        return self.contender if self.seed is None else f"{self.contender}, seed {self.seed}"


class Pairing(NamedTuple):
    """The games of two players."""

    first: Player
    second: Player
    sides: Sequence[Sequence[int]]  # wins, draws and losses of `first`: as the first team, and as the second


class _Pairing(Record):
    players: Annotated[list[str], Field(min_length=2, max_length=2)]
    stamps: Annotated[list[str], Field(min_length=2, max_length=2)]
    games: PositiveInt
    build: str | None
    sides: Annotated[
        list[Annotated[list[NonNegativeInt], Field(min_length=3, max_length=3)]],
        Field(min_length=2, max_length=2),
    ]


class _Summary(Record):
    opposed: bool  # false: the runs do not play both sides of a game, so their returns judge them
    refusal: str = ""
    teams: list[list[str]] = Field(default_factory=list)
    references: list[Literal["random", "scripted"]] = Field(default_factory=list)
    pairings: list[str] = Field(default_factory=list)
    clip: list[str] = Field(default_factory=list)  # the key and stamp of each of its two players


def schedule(
    policies: Sequence[Player], references: Sequence[Player], opponents: int
) -> list[tuple[Player, Player]]:
    """Each policy meets every reference, and its `opponents` nearest neighbours in a ring; all others, if that few.

    `policies` go seed by seed, so neighbours are of different contenders. Seeds of one contender meet as well: the
    tests over seeds assume that whom a policy meets does not depend on whose it is.
    """
    count = len(policies)
    reach = count if count - 1 <= opponents else opponents // 2
    pairs = [(i, (i + gap) % count) for gap in range(1, min(reach, count // 2) + 1) for i in range(count)]
    among = [(policies[i], policies[j]) for i, j in dict.fromkeys(tuple(sorted(pair)) for pair in pairs)]
    return [*among, *itertools.product(policies, references), *itertools.combinations(references, 2)]


def pairing_file(folder: Path, first: Player, second: Player) -> Path:
    """Where the games of these two are kept, in a tournament's `folder`."""
    return folder / "pairings" / "{}-{}.json".format(*sorted([first.key, second.key]))


def write_pairing(folder: Path, pairing: Pairing, games: int, build: str | None) -> None:
    """Store a pairing that was asked for `games` games on each side, and played in the Unity `build`."""
    first, second, sides = pairing
    names = {"players": [first.key, second.key], "stamps": [first.stamp, second.stamp]}
    write_json(pairing_file(folder, first, second), {**names, "games": games, "build": build, "sides": sides})


def read_pairings(
    folder: Path, players: Sequence[Player], warn: Callable[[str], None] = lambda _: None, **wanted: Any
) -> dict[str, Pairing]:
    """By file name, the stored pairings among `players` as they are now. `wanted` may ask for `games` and a `build`."""
    current, found = {(player.key, player.stamp): player for player in players}, {}
    for path in sorted(folder.glob("pairings/*.json")):
        try:
            stored = damage.read_record(path, _Pairing, f"The ratings leave these games out. {_MEND}")
        except UnreadableError as error:
            warn(str(error))
            continue
        first, second = map(current.get, zip(stored["players"], stored["stamps"], strict=True))
        fits = all(stored[key] == value for key, value in wanted.items()) and all(map(sum, stored["sides"]))
        if first and second and fits and path == pairing_file(folder, first, second):
            found[path.name] = Pairing(first, second, stored["sides"])
    return found


def write_summary(folder: Path, summary: Mapping[str, Any]) -> None:
    """Store what the tournament is: whether the teams are `opposed`, and its `teams`, `pairings` and `clip`."""
    write_json(folder / _SUMMARY, summary)


def read_summary(folder: Path, warn: Callable[[str], None] = lambda _: None) -> dict[str, Any]:
    """What `write_summary` stored. Empty if that is missing, or damaged, as `warn` hears."""
    try:
        if (folder / _SUMMARY).exists():
            return damage.read_record(
                folder / _SUMMARY, _Summary, "Repeat the study's command to write it anew."
            )
    except UnreadableError as error:
        warn(str(error))
    return {}


def _digest(values: Any) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:12]
