"""`visenc export`: a run as a checked ONNX model for Unity."""

import argparse
import math


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(
        "visenc export", description="Write RUN/policy.onnx for Unity, if it acts as the trained policy does."
    )
    parser.add_argument("run", help="a run folder")
    parser.add_argument("--trust", action="store_true", help="let the run name code outside visenc")
    parser.add_argument(
        "--drop-ignored", action="store_true", help="for an agent without the sensors that the arm ignores"
    )
    args = parser.parse_args(arguments)

    from visenc.experiments.cli.printing import print_table
    from visenc.experiments.export.exporter import export_run
    from visenc.experiments.export.game_cost import AGENTS

    export = export_run(args.run, args.trust, args.drop_ignored)
    print("The agent in Unity must have exactly these sensors, and their names must sort in this order:")
    for index, sensor in enumerate(export.on_agent):
        print(
            f"  obs_{index}  {sensor}{'' if sensor in export.read else ', ignored, but it holds its place'}"
        )
    if len(export.read) < len(export.on_agent):
        print("To take the ignored ones off the agent, export with --drop-ignored.")

    print("\nAgainst torch on the CPU at batch 1, on real observations:")
    header = [
        "Backend",
        "Precision",
        "Decisions",
        "Episode ends",
        "Largest error",
        "Same actions",
        "Samples checked",
    ]
    rows = [
        [
            row.backend,
            "float16" if row.half else "float32",
            f"{row.decisions:,}",
            str(row.episode_ends),
            f"{row.error:.1e}",
            "did not run" if math.isnan(row.same_actions) else f"{row.same_actions:.1%}",
            f"{row.samples:,}" if row.samples else "-",
        ]
        for row in export.agreements
    ]
    print_table([header, *rows], left=2)

    cost = export.cost
    times = ", ".join(f"{agents}: {cost[f'latency_ms_{agents}']:.2f} ms" for agents in AGENTS)
    print(f"\nSize {cost['model_bytes'] / 1e6:.2f} MB. One decision on one CPU thread, by agents: {times}.")
    for warning in export.warnings:
        print(f"Warning: {warning}")
    print(f"Wrote {export.path}. It has not been loaded in Unity;")
    print(f"{export.path.parent / 'export'} holds a script and data that repeat this check there.")
    return 0
