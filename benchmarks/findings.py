"""Draws the figures of docs/findings.md, and prints its tables, from the saved results.

visenc compare experiment=findings/NAME hydra/launcher=parallel
visenc report studies/NAME --save results/NAME
python benchmarks/findings.py

After a change to the statistics, `--recompute` first works out the saved intervals and verdicts anew, from the
saved score of each run.
"""

import json
import math
import sys
from functools import partial
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.ticker import PercentFormatter

import visenc
from visenc.experiments.reporting.saved import NOTE, write_saved
from visenc.experiments.studies.analysis.across import compare_across
from visenc.experiments.studies.analysis.records import Run
from visenc.experiments.studies.analysis.scoreboard import Goal, Scoreboard
from visenc.experiments.studies.analysis.task import TaskResults
from visenc.experiments.studies.analysis.verdict import compare_pairs, verdict

ROOT = Path(__file__).parent.parent
COLOURS = {"rays": "#D55E00", "camera": "#0072B2", "both": "#009E73", "blind": "#777777"}
COLOURS |= {"depth": "#56B4E9", "segmentation": "#CC79A7"}
plt.rcParams |= {
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "font.size": 10,
}


def recomputed(folder: Path) -> tuple[dict, pd.DataFrame]:
    """The note and the summary of a finished study with the default goal. The audit's outcome is kept."""
    note = json.loads((folder / NOTE).read_text())
    summary, tasks = visenc.load_summary(folder), []
    for task, runs in visenc.load_study(folder).groupby("task", sort=False):
        rows, groups = summary[summary.task == task], dict(list(runs.groupby("contender", sort=False)))
        board = Scoreboard(
            {name: own.return_mean.to_numpy() for name, own in groups.items()},
            {name: own.success_rate.to_numpy() for name, own in groups.items()},
            Goal.of(None, has_success=True),
            **{row.arm: {"return_mean": row.return_mean} for row in rows[rows.seeds == 0].itertuples()},
        )
        for row in rows[rows.seeds > 0].itertuples():
            for column, value in board.columns(row.contender).items():
                summary.loc[row.Index, column] = value
        comparisons = compare_pairs(board) if note["tasks"][task]["fair"] else []
        if comparisons:
            note["tasks"][task]["verdict"] = verdict(board, comparisons)
        finished = {
            name: [Run(folder, task, row.arm, name, row.seed, row.status) for row in own.itertuples()]
            for name, own in groups.items()
        }
        tasks.append(TaskResults(task, [], finished, board, [], [], comparisons, ""))
    if len(tasks) > 1:
        note["across_tasks"] = str(compare_across(tasks))
    return note, summary


def load(name: str) -> tuple[pd.DataFrame, pd.DataFrame]:
    summary = visenc.load_summary(ROOT / "results" / name)
    return summary[summary.seeds > 0], visenc.load_study(ROOT / "results" / name)


def setting(name: str, key: str) -> str:
    return name.partition(f"{key}=")[2].split()[0]


def bars(axes, name: str, group, label, colours) -> None:
    """Mean held-out success with its interval, and a dot for each run."""
    summary, runs = load(name)
    rows = list(summary.itertuples())
    groups, labels = (list(dict.fromkeys(map(naming, rows))) for naming in (group, label))
    groups.sort(key=lambda text: int(text.split()[0]) if text[0].isdigit() else 0)
    width = 0.84 / len(labels)
    for row in rows:
        x = groups.index(group(row)) + (labels.index(label(row)) - (len(labels) - 1) / 2) * width
        shown = label(row) if group(row) == groups[0] else None
        axes.bar(x, row.success_rate, 0.9 * width, color=colours[label(row)], alpha=0.75, label=shown)
        axes.vlines(x, row.success_rate_low, row.success_rate_high, color="#444444", linewidth=0.6)
        own = runs.success_rate[(runs.task == row.task) & (runs.contender == row.contender)]
        axes.plot(x + np.linspace(-0.3, 0.3, len(own)) * width, own, ".", color="black", markersize=3)
    axes.set_xticks(range(len(groups)), groups)
    axes.set(ylim=(0, 1.04), ylabel="Held-out success")
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=min(len(labels), 4))


def sensors(figure) -> None:
    bars(figure.subplots(), "sensors", lambda row: row.task, lambda row: row.arm, COLOURS)


def tuned_sensors(figure) -> None:
    axes = figure.subplots()
    bars(axes, "tuned_sensors", lambda row: row.task, lambda row: row.arm, COLOURS)
    axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=5)


def ranking(axes, name: str, title: str, label, measure: str = "success_rate") -> None:
    """Like `bars`, for the many contenders of one task. The highest is at the top."""
    summary, runs = load(name)
    summary = summary.sort_values(measure)
    places = np.arange(len(summary))
    axes.barh(places, summary[measure], 0.75, color=COLOURS["camera"], alpha=0.6)
    axes.hlines(places, summary[f"{measure}_low"], summary[f"{measure}_high"], color="#444444", linewidth=0.6)
    for place, contender in enumerate(summary.contender):
        own = runs[measure][runs.contender == contender]
        axes.plot(own, place + np.linspace(-0.25, 0.25, len(own)), ".", color="black", markersize=3)
    axes.set_yticks(places, map(label, summary.contender))
    axes.set(xlim=(0, 1), xlabel="Held-out success")
    axes.set_title(title, fontsize=10)
    axes.xaxis.set_major_formatter(PercentFormatter(1))


def encoders(figure) -> None:
    steps, looks, flops = figure.subplots(1, 3)
    encoder = partial(setting, key="encoder")
    ranking(steps, "tuned_encoders", "The same steps", encoder)
    ranking(looks, "tuned_encoders", "The same steps, unseen looks", encoder, "success_rate_all_1")
    ranking(flops, "encoders_by_flops", "The same FLOPs", encoder)


def aids(figure) -> None:
    def use(contender: str) -> str:
        if "encoder.run" not in contender:
            return "neither" if (aid := setting(contender, "aids")) == "none" else f"{aid}, auxiliary"
        frozen = setting(contender, "frozen") == "True"
        return f"{Path(setting(contender, 'run')).name}, {'frozen' if frozen else 'fine-tuned'}"

    figure.set_figheight(4.2)
    left, right = figure.subplots(1, 2)
    ranking(left, "objectives", "Objectives, on clutter", use)
    augmentation = partial(setting, key="aids")
    ranking(
        right, "augmentations", "Augmentations, on unseen looks of seek", augmentation, "success_rate_all_1"
    )


def break_even(figure) -> None:
    def kinds(row) -> str:
        return f"{setting(row.task, 'kinds')} kinds"

    def sight(row) -> str:
        if row.arm == "rays":
            return f"{2 * int(setting(row.contender, 'per_direction')) + 1} rays"
        return "{0}x{0}".format(setting(row.contender, "width"))

    left, right = figure.subplots(1, 2, width_ratios=(3, 2))
    names = ("3 rays", "7 rays", "15 rays", "8x8", "16x16", "32x32")
    shades = ("#F6C28B", "#E98A3C", "#B34700", "#A9D3EE", "#4DA0D6", "#005A8F")
    bars(left, "break_even", kinds, sight, dict(zip(names, shades, strict=True)))
    left.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=6, columnspacing=0.8, handlelength=1)
    colours = {"one_hot": "#B34700", "id": "#CC79A7", "embedding": "#E69F00"}
    bars(right, "tags", kinds, lambda row: setting(row.contender, "tags"), colours)


def robustness(figure) -> None:
    studies = {"appearance": ("colours", "plain", "varied"), "ray_noise": ("ray_dropout", "exact", "noisy")}
    for axes, (name, (key, *words)) in zip(figure.subplots(1, 2), studies.items(), strict=True):

        def worlds(row, key=key, words=words) -> str:
            trained, scored = (
                words[setting(row.task, f"{part}.{key}") != "0"] for part in (".variation", "t_variation")
            )
            return f"train: {trained}\nscore: {scored}"

        bars(axes, name, worlds, lambda row: row.arm, COLOURS)


def print_table(name: str) -> None:
    print(
        f"\n{name}\n\n| Task | Contender | Success, % [95%] | Solved in | Steps to solve | Minutes to solve |"
    )
    for row in load(name)[0].itertuples():
        success = f"{100 * row.success_rate:.0f} [{100 * row.success_rate_low:.0f}, {100 * row.success_rate_high:.0f}]"
        solved = "not reached |"
        if math.isfinite(row.steps_to_solve):
            solved = f"{round(row.steps_to_solve, -3):,.0f} | {row.seconds_to_solve / 60:.2f}"
        print(
            f"| `{row.task}` | {row.contender} | {success} | {row.solved_seeds:.0f} of {row.seeds} | {solved} |"
        )


if __name__ == "__main__":
    # A tournament is decided by its games, and not by the runs' scores.
    folders = sorted(path for path in (ROOT / "results").iterdir() if not (path / "matches.csv").exists())
    for folder in folders if "--recompute" in sys.argv else ():
        note, summary = recomputed(folder)
        write_saved(folder, note, {"summary": summary})
    for draw in (tuned_sensors, sensors, encoders, aids, break_even, robustness):
        figure = plt.figure(figsize=(10, 3.4), layout="constrained")
        draw(figure)
        figure.savefig(ROOT / "docs/figures" / f"{draw.__name__}.png", dpi=110)
    for folder in folders:
        print_table(folder.name)
