"""`visenc report`: writes a study's report from its folder."""

import argparse


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser("visenc report", description="Write the report of a folder of runs.")
    parser.add_argument("folder", help="a study, a sweep, or any folder that holds runs")
    parser.add_argument("--baseline", action="append", default=[], help="a results folder of mlagents-learn")
    args = parser.parse_args(arguments)

    from visenc.experiments.cli.printing import report_and_print
    from visenc.experiments.studies.analysis import analyse

    report_and_print(analyse(args.folder, args.baseline))
    return 0
