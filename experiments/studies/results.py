"""A study's results in Python. Nothing here loads torch, numba or Hydra."""

import html
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from visenc.experiments.studies.analysis import analyse
from visenc.experiments.studies.records import curves_table, read_runs, runs_table
from visenc.experiments.studies.report import write_report


class Report:
    """`verdicts` by task, the `summary` and `audit` tables, and the `path` of the page, which a notebook shows."""

    def __init__(self, folder: str | Path, baselines: Sequence[str | Path]) -> None:
        study = analyse(folder, baselines)
        self.path = write_report(study)
        self.verdicts = {task.name: task.verdict for task in study.tasks}
        self.summary = study.summary
        self.audit = pd.DataFrame(
            {"task": task.name, "rule": finding.rule, "level": finding.level, "text": finding.text}
            for task in study.tasks
            for finding in task.findings
        )

    def _repr_html_(self) -> str:
        page = html.escape(self.path.read_text("utf-8"))
        return f'<iframe sandbox srcdoc="{page}" style="width: 100%; height: 900px; border: 0"></iframe>'


def report(folder: str | Path, *, baselines: Sequence[str | Path] = ()) -> Report:
    """Write the report of a folder of runs. `baselines` are results folders of `mlagents-learn`."""
    return Report(folder, baselines)


def load_study(folder: str | Path) -> pd.DataFrame:
    """One row per run, finished or not, with its held-out scores and costs."""
    return runs_table(read_runs(Path(folder), curves=False))


def load_curves(folder: str | Path) -> pd.DataFrame:
    """One row per point of each finished run's training curve."""
    return curves_table(read_runs(Path(folder)))
