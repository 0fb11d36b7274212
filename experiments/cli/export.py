"""`visenc export`: a run as a checked ONNX model for Unity."""

import argparse
import math

from visenc.errors import VisencError
from visenc.experiments.export.engines import add_engine_flag, engine_named
from visenc.experiments.runs.folder import RunFolder
from visenc.targets import extend_import_path
from visenc.text import user_path


def main(arguments: list[str]) -> int:
    """Export, and print the model's inputs, its agreement with torch, and its size and latency."""
    parser = argparse.ArgumentParser(
        "visenc export", description="Write RUN/policy.onnx for Unity, if it acts as the trained policy does."
    )
    parser.add_argument("run", help="a run folder; of several behaviours, each is exported")
    parser.add_argument("--trust", action="store_true", help="let the run name code outside visenc")
    parser.add_argument(
        "--drop-ignored", action="store_true", help="for an agent without the sensors that the arm ignores"
    )
    add_engine_flag(parser)
    parser.add_argument(
        "--config-dir",
        "-cd",
        type=user_path,
        help="where the run's own code lies, if it has moved since training",
    )
    args = parser.parse_args(arguments)
    if args.config_dir:
        if not args.config_dir.is_dir():
            raise VisencError(f"The config folder {args.config_dir} does not exist.")
        extend_import_path([str(args.config_dir.absolute())])

    for number, folder in enumerate(folders := RunFolder(args.run).policy_folders()):
        if len(folders) > 1:
            print("\n" * bool(number) + f"Behaviour {folder.path.name}")
        _export(folder, args)
    return 0


def _export(folder: RunFolder, args: argparse.Namespace) -> None:
    from visenc.experiments.cli.printing import print_table
    from visenc.experiments.export.exporter import export_run
    from visenc.experiments.export.game_cost import AGENTS

    export = export_run(folder.path, args.trust, args.drop_ignored, args.engine)
    print("The agent in Unity must have exactly these sensors, and their names must sort in this order:")
    for index, sensor in enumerate(export.on_agent):
        ignored = ", ignored, but it holds its place" * (sensor not in export.read)
        print(f"  obs_{index}  {sensor}{ignored}")
    if len(export.read) < len(export.on_agent):
        print("To take the ignored ones off the agent, export with --drop-ignored.")

    print("\nAgainst torch on the CPU at batch 1, on real observations:")
    rows = [
        {
            "Backend": row.backend,
            "Precision": "float16" if row.half else "float32",
            "Decisions": f"{row.decisions:,}",
            "Episode ends": str(row.episode_ends),
            "Largest error": f"{row.error:.1e}",
            "Same actions": "did not run" if math.isnan(row.same_actions) else f"{row.same_actions:.1%}",
            "Samples checked": f"{row.samples:,}" if row.samples else "-",
        }
        for row in export.agreements
    ]
    print_table([list(rows[0]), *(list(row.values()) for row in rows)], left=2)

    cost = export.cost
    times = ", ".join(f"{agents}: {cost[f'latency_ms_{agents}']:.2f} ms" for agents in AGENTS)
    print(f"\nSize {cost['model_bytes'] / 1e6:.2f} MB. One decision on one CPU thread, by agents: {times}.")
    print("It keeps to the known limits of:", *export.engines, sep="\n  ")
    for warning in export.warnings:
        print(f"Warning: {warning}")
    print(f"Wrote {export.path}. It has not been loaded in Unity;")
    script = f"a script for {engine_named(args.engine).title} (see --engine)"
    print(f"{export.path.parent / 'export'} holds {script} and data that repeat this check there.")
