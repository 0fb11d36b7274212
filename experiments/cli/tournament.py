"""`visenc tournament`: runs play each other, and the random and scripted players."""

import argparse

_EXAMPLES = """examples:
  visenc tournament runs/camera runs/rays random scripted
  visenc tournament runs/rays runs/rays-earlier --games 200
"""


def main(arguments: list[str]) -> int:
    """Play every pairing, and print the ratings and win rates."""
    parser = argparse.ArgumentParser(
        "visenc tournament",
        description="Let runs of one two-team game play each other on held-out worlds, with sides swapped.",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("players", nargs="+", metavar="RUN | random | scripted")
    parser.add_argument("--games", type=int, default=100, help="of each pairing, on each side (default: 100)")
    parser.add_argument(
        "--trust", action="store_true", help="let the runs name code or a game outside visenc"
    )
    args = parser.parse_intermixed_args(arguments)

    from visenc.experiments.cli.printing import print_table, print_win_tables
    from visenc.experiments.reporting.game_tables import rating_text
    from visenc.experiments.studies.tournament import play_runs

    standings = play_runs(args.players, args.games, args.trust)
    names = sorted(standings.names, key=lambda name: -standings.rating(name).value)
    print_table([["Contender", "Rating"], *([name, rating_text(standings.rating(name))] for name in names)])
    print_win_tables(standings)
    print(
        f"\nRatings are on the Elo scale, with {standings.anchor} at 0. They compare these policies only: to compare "
        "ways of training, run several seeds with `visenc compare`."
    )
    return 0
