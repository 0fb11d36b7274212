"""Plays tournaments: that of each of a study's games, and one between any runs."""

import itertools
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from typing import Any

from visenc.errors import VisencError
from visenc.experiments.hardware import limit_threads
from visenc.experiments.inference.clips import record_match, to_gif
from visenc.experiments.inference.trained import find_code, refuse_foreign_env
from visenc.experiments.inference.venue import Entrant, NotOpposedError, Venue
from visenc.experiments.runs import damage
from visenc.experiments.runs.builds import build_digest
from visenc.experiments.runs.config import RunConfig, differing_keys
from visenc.experiments.runs.files import write_whole
from visenc.experiments.runs.folder import RunFolder
from visenc.experiments.runs.identity import WHO_PLAYS, Role, without
from visenc.experiments.studies import pairings
from visenc.experiments.studies.analysis.records import Run, read_runs
from visenc.experiments.studies.analysis.standings import Standings, players_of
from visenc.experiments.studies.config import TournamentConfig
from visenc.experiments.studies.manifest import tournament_folder, world_settings
from visenc.experiments.studies.pairings import CLIP, REFERENCES, Pairing, Player
from visenc.experiments.studies.references import is_picture
from visenc.settings import parse
from visenc.text import user_path

Say = Callable[[str], None]

_MOST_FAULTS = 3
_SECONDS_BETWEEN_LINES = 30


def record_tournaments(
    folder: Path, planned: Sequence[RunConfig], settings: TournamentConfig, say: Say, warn: Say
) -> None:
    """For each task of the `planned` runs that is a game, play the pairings that are missing, damaged or outdated.

    Runs that earlier commands left in the study's `folder` take part too, but only the planned ones are trusted.
    """
    if not any(run.trains_several for run in planned):
        return
    trusted, by_task = {run.fingerprint(): run for run in planned}, dict[str, list[Run]]()
    for run in read_runs(folder, curves=False):
        by_task.setdefault(run.task, []).append(run)
    for task, runs in by_task.items():
        entrants = {}
        for player, run in players_of(runs).items():
            assert run.config is not None
            # The command's own settings say how the game is reached today.
            own = trusted.get(run.config.fingerprint())
            config = own.model_copy(update={"run_dir": str(run.path)}) if own else run.config
            entrants[player] = Entrant(str(player), config, trust=own is not None)
        if host := next((entrant.config for entrant in entrants.values() if entrant.trust), None):
            with limit_threads(host.threads):
                tournament = _Tournament(task, tournament_folder(folder, host), entrants, host, settings)
                tournament.record(any(run.clip for run in planned), say, warn)


class _Tournament:
    """One task's pairings. The game is started only if there is something to play."""

    def __init__(
        self,
        task: str,
        folder: Path,
        entrants: Mapping[Player, Entrant],
        host: RunConfig,
        settings: TournamentConfig,
    ) -> None:
        self._task, self._folder, self._policies, self._settings = task, folder, list(entrants), settings
        self._entrants = {**entrants, **{Player.reference(name): Entrant(name) for name in REFERENCES}}
        self._build, self._summary = build_digest(host.env), pairings.read_summary(folder)
        self._played: list[Pairing] = []
        self._faults: dict[Player, str] = {}
        self._closing = ExitStack()
        hosts_first = sorted(entrants.values(), key=lambda entrant: not entrant.trust)
        self._venue = cache(lambda: self._closing.enter_context(open_venue(hosts_first, settings.games)))

    def record(self, clip: bool, say: Say, warn: Say) -> None:
        """Store the pairings and, with `clip`, a game between the leaders; or else why there are none."""
        unopposed = {
            "opposed": False,
            "players": sorted(player.key + player.stamp for player in self._policies),
        }
        if unopposed.items() <= self._summary.items():
            return
        with self._closing:
            try:
                self._play(say)
            except NotOpposedError:
                pairings.write_summary(self._folder, unopposed)
                return
            except VisencError as error:  # the runs are in hand, and the report says what it lacks
                warn(f"The tournament on {self._task} was not finished. {error}")
                self._note(refusal=str(error))
                return
            try:
                if clip:
                    self._film()
            except VisencError as error:
                warn(f"No clip of a match was saved. {error}")

    def _note(self, **facts: Any) -> None:
        """Add to what the stored summary says."""
        self._summary |= {"opposed": True, **facts}
        pairings.write_summary(self._folder, self._summary)

    def _play(self, say: Say) -> None:
        """Play what is not stored. Each pairing is written as it ends, so a tournament that is stopped goes on."""
        damage.clear_leftovers(self._folder.rglob("*"))
        games = self._settings.games
        stored = pairings.read_pairings(self._folder, list(self._entrants), games=games, build=self._build)
        if not (self._summary.get("teams") and self._summary.get("references") and stored):
            self._summary |= {"teams": self._venue().teams, "references": self._venue().references}
        references = [Player.reference(name) for name in self._summary["references"]]
        pairs = pairings.schedule(self._policies, references, self._settings.opponents)
        by_name = {pairings.pairing_file(self._folder, *pair).name: pair for pair in pairs}
        self._note(pairings=list(by_name), refusal="")
        say(
            f"{self._task}: a tournament of {len(pairs)} pairings, {len(by_name.keys() & stored)} played already"
        )
        said = time.monotonic()
        for done, (name, (first, second)) in enumerate(by_name.items()):
            if time.monotonic() - said > _SECONDS_BETWEEN_LINES:
                say(f"  {done} of {len(pairs)} pairings")
                said = time.monotonic()
            if name not in stored:
                if not (self._can_play(first) and self._can_play(second)):
                    continue
                sides = self._venue().play(self._entrants[first], self._entrants[second])
                stored[name] = Pairing(first, second, sides)
                pairings.write_pairing(self._folder, stored[name], games, self._build)
            self._played.append(stored[name])
        if faults := list(filter(None, self._faults.values())):
            raise VisencError(" ".join(faults[:_MOST_FAULTS]))

    def _can_play(self, player: Player) -> bool:
        """A run that cannot be opened costs only its own pairings."""
        if player not in self._faults:
            venue, self._faults[player] = self._venue(), ""
            try:
                venue.check(self._entrants[player])
            except VisencError as error:
                self._faults[player] = str(error)
        return not self._faults[player]

    def _film(self) -> None:
        """Record a game between the two leaders, unless it is there."""
        contenders = list(dict.fromkeys(player.contender for player in self._policies))
        standings = Standings(contenders, self._played, self._summary["teams"])
        leaders = standings.leaders()
        stamps = [player.key + player.stamp for player in leaders]
        if self._summary.get("clip") == stamps and is_picture(self._folder / CLIP):
            return
        titles = [f"{player} ({side})" for player, side in zip(leaders, standings.sides, strict=True)]
        with self._venue().match(*(self._entrants[player] for player in leaders)) as match:
            frames = record_match(match, [team[0] for team in standings.teams], titles)
        if frames:
            write_whole(self._folder / CLIP, to_gif(frames))
            self._note(clip=stamps)


def open_venue(runs: Sequence[Entrant], games: int) -> Venue:
    """Refuses runs of different games, so the others cannot name a task's code that the first does not."""
    settings = [without(world_settings(run.config), Role.ACCESS) for run in runs if run.config]
    ignored = ("eval.", *(f"env.{key}" for key in (*WHO_PLAYS, "eval_worlds")))
    if keys := [key for key in differing_keys(settings) if not key.startswith(ignored)]:
        raise VisencError(
            f"The runs were not trained on the same game: they differ in {', '.join(keys[:8])}."
        )
    return Venue(runs, games)


def points_against_references(config: RunConfig, games: int) -> float | None:
    """A run's share of the points against random play and any scripted players, on both sides, in its held-out worlds.

    None unless it trained both sides of a game with two teams.
    """
    run = Entrant(config.arm.name, config, trust=True)
    try:
        with limit_threads(config.threads), open_venue([run], games) as venue:
            tallies = [side for name in venue.references for side in venue.play(run, Entrant(name))]
    except NotOpposedError:
        return None
    return sum(tally.wins + tally.draws / 2 for tally in tallies) / sum(map(sum, tallies))


def play_runs(players: Sequence[str | Path], games: int, trust: bool) -> Standings:
    """Everyone plays everyone. `players` are run folders, `random` and `scripted`. Nothing is stored."""
    games = parse(TournamentConfig, {"games": games}).games
    entrants: dict[Player, Entrant] = {}
    for given in players:
        if isinstance(given, str) and given in REFERENCES:
            entrants[Player.reference(given)] = Entrant(given)
            continue
        folder = RunFolder(user_path(given))
        config = folder.config()
        if trust:
            find_code(folder)
        else:
            refuse_foreign_env(config, folder.path)
        if not any(other.key == str(folder.path.resolve()) for other in entrants):
            name = f"./{given}" if str(given) in REFERENCES.values() else str(given)
            entrants[Player(name, None, str(folder.path.resolve()))] = Entrant(name, config, trust)
    runs = {player: entrant for player, entrant in entrants.items() if entrant.config}
    if not runs or len(entrants) < 2:
        raise VisencError("A tournament takes a run and an opponent: another run, random or scripted.")
    first = next(entrant.config for entrant in runs.values() if entrant.config)
    with limit_threads(first.threads), open_venue(list(runs.values()), games) as venue:
        if Player.reference("scripted") in entrants and "scripted" not in venue.references:
            raise VisencError(f"'{first.env.name}' has no scripted players. Leave out `scripted`.")
        for entrant in runs.values():
            venue.check(entrant)
        played = [
            Pairing(one, other, venue.play(entrants[one], entrants[other]))
            for one, other in itertools.combinations(entrants, 2)
        ]
        return Standings([player.contender for player in runs], played, venue.teams)
