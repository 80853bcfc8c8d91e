"""`shiftbench-ood-tracks`: the three tracks from the command line."""

import argparse
import sys

from shiftbench import Interrupted, ShiftbenchError


def main() -> int:
    """Run the tracks, print their table, and return the exit status."""
    parser = argparse.ArgumentParser(
        description="Score the intra-domain, single-source and multi-source OOD tracks."
    )
    parser.add_argument("--data", required=True, help="Domains; with --ooddb, the image root.")
    parser.add_argument("--out", required=True, help="The folder for the runs and tables.")
    parser.add_argument("--ooddb", help="One data set's folder of OODDB split files.")
    parser.add_argument("--orders", type=int, default=3, help="Draws of the known classes. [3]")
    parser.add_argument(
        "--as-published", dest="repair", action="store_false", help="Keep Textures' faulty splits."
    )
    parser.add_argument("--config", help="A YAML file of `shiftbench fit` options.")
    options = vars(parser.parse_args())
    from shiftbench_ood.tracks import run_tracks

    try:
        rows = run_tracks(**options)
    except (ShiftbenchError, Interrupted) as error:
        print(f"{parser.prog}: {error}", file=sys.stderr)
        return error.exit_status
    print(f"{'track':15}{'scorer':13}auroc  fpr95  hos")
    for row in rows:
        print("{track:15}{scorer:13}{auroc:.3f}  {fpr95:.3f}  {hos:.3f}".format(**row))
    return 0
