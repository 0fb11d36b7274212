"""What self-play learns in the arena's games: the figures in docs/teams.md.

    python benchmarks/team_learning.py soccer RUN [RUN ...]          # against random, and against its earlier self
    python benchmarks/team_learning.py hide_and_seek RUN [RUN ...]   # trained and random hiders, same seekers

The runs come from `visenc train experiment=NAME arm=rays`, or from `visenc compare experiment=NAME`.
"""

import argparse
import shutil
import tempfile
from pathlib import Path

import visenc
from visenc.experiments.envs.controllers import RandomController
from visenc.experiments.inference.environments import open_env
from visenc.experiments.inference.evaluation import evaluate
from visenc.experiments.inference.trained import load_run
from visenc.experiments.runs import checkpoint
from visenc.experiments.runs.folder import RunFolder

GAMES = 256  # on each side


def soccer(run: Path) -> str:
    """The earlier self is the snapshot in the middle of the run's final window."""
    with tempfile.TemporaryDirectory() as scratch:
        earlier = RunFolder(shutil.copytree(run, Path(scratch, "earlier")))
        state = checkpoint.load_latest(earlier.checkpoints, print)
        snapshots = list(state["self_play"]["snapshots"].values())
        state["policy"] = snapshots[(len(snapshots) - 1) // 2]["weights"]
        checkpoint.save(earlier.checkpoints, state, state["spent"]["steps"], keep=1)
        tables = {
            name: visenc.tournament([run, opponent], games=GAMES)
            for name, opponent in (("random", "random"), ("its earlier self", earlier.path))
        }
    found = [f"{RunFolder(run).result()['train_seconds']:.0f} s of training"]
    for name, table in tables.items():
        row = table[table.contender == str(run)].iloc[0]
        found.append(
            f"against {name} {row.won / (row.won + row.lost):.1%} of decided games, {row.drawn:.1%} drawn"
        )
    return "; ".join(found)


def hide_and_seek(run: Path) -> str:
    """The share of the time that the hiders stay unseen, which is (1 + their return) / 2."""
    folder, found = RunFolder(run), []
    hider, seeker = load_run(folder.first_policy_folder().path), folder.behavior("Seeker")
    config = hider.config
    for name, seekers in [("its own", str(seeker.path))] * seeker.is_run() + [("scripted", "scripted")]:
        with open_env(
            config.env.model_copy(update={"others": seekers}), config.eval.split, config.eval.seed
        ) as env:
            players = (hider.controller(config), RandomController(env.spec.actions, 0))
            trained, random = ((1 + evaluate(env, each, config.eval)["return_mean"]) / 2 for each in players)
        found.append(f"against {name} seekers {trained:.0%} hidden, and random hiders {random:.0%}")
    return "; ".join(found)


def main() -> None:
    games = {"soccer": soccer, "hide_and_seek": hide_and_seek}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("game", choices=games)
    parser.add_argument("runs", nargs="+", type=Path)
    args = parser.parse_args()
    for run in args.runs:
        print(f"{run}: {games[args.game](run)}", flush=True)


if __name__ == "__main__":
    main()
