"""The command `autoscale-train`."""

import argparse
import shutil
import sys

from autoscale_train import __version__, launcher, rehearsal


def _positive(text: str) -> int:
    if not text.strip().isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of at least 1")
    return int(text)


def _sizes(text: str) -> list[int]:
    sizes = [_positive(size) for size in text.split(",")]
    if len(set(sizes)) < 2:
        raise argparse.ArgumentTypeError("give two different sizes or more, as in 2,4,1")
    return sizes


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="autoscale-train", description="Makes a resized training job end with the same model as an unresized one."
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(dest="action", required=True)
    about = "Run a command, and make each Trainer of transformers or Lightning in it resizable."
    run = commands.add_parser("run", help=about, description=about)
    about = "Train on this machine with and without resizes, and say whether the two runs agree."
    rehearse = commands.add_parser(
        "rehearse",
        help=about,
        description=about,
        epilog="Each run has an empty folder for checkpoints: {folder} in the command, and $CHECKPOINT_DIR. "
        "Exits 0 if the runs agree, 1 if they differ, and 2 if it cannot tell.",
    )
    rehearse.add_argument("--sizes", type=_sizes, help="the numbers of workers in turn (default: 2, then up to 4)")
    rehearse.add_argument("--steps", type=_positive, default=10, help="steps at each size (default: 10)")
    rehearse.add_argument("--as-is", action="store_true", help="do not add the library to the script's Trainers")
    for command, example in ((run, "torchrun train.py"), (rehearse, "python train.py")):
        command.add_argument(
            "--global-batch",
            type=_positive,
            metavar="N",
            help="samples in each step of a Trainer (default: as at the job's first start)",
        )
        command.add_argument("command", nargs=argparse.REMAINDER, metavar="-- COMMAND", help=f"as in: -- {example}")
    return parser


def main() -> None:
    parser = _parser()
    args = parser.parse_args()
    command = args.command[1:] if args.command[:1] == ["--"] else args.command
    if not command:
        parser.error(f"give a command, as in: autoscale-train {args.action} -- python train.py")
    if not shutil.which(command[0]):
        parser.exit(127, f"autoscale-train: {command[0]} was not found, or is not executable\n")
    if args.action == "run":
        sys.exit(launcher.run(command, args.global_batch))
    sys.exit(rehearsal.rehearse(command, args.sizes, args.steps, args.global_batch, args.as_is))
