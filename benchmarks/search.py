"""How often noise misleads the estimator, and how many resizes a job takes to find its peak.

python -m benchmarks.search
"""

import sys

import click

from tests.speed.search import PEAKS_AT_6, SCALES_WELL, near_the_peak, resizes_of, undone_share


@click.command(help="Exits 1 if 1% of good growths are undone.")
@click.option("--seeds", default=5, show_default=True, type=click.IntRange(1))
def main(seeds: int) -> None:
    shares = {gain: undone_share(gain) for gain in (0.05, 0, -0.15)}
    for gain, share in shares.items():
        click.echo(f"a growth that gains {gain:.0%}, with 10% noise: {share:.1%} of 1,000 undone")
    cases = [(start, seed, policy) for start in (1, 2, 4) for seed in range(seeds) for policy in ("fair", "throughput")]
    for name, speed in (PEAKS_AT_6 | SCALES_WELL).items():
        runs = [resizes_of(speed, *case, hours=2) for case in cases]
        near = sum(made[-1][0] in (near_the_peak(speed) if name in PEAKS_AT_6 else {16}) for made in runs)
        undone = sum(reason == "regressed" for made in runs for _, reason in made)
        click.echo(
            f"{name}: {near} of {len(runs)} end at the best size, {sum(len(made) <= 6 for made in runs)} within six "
            f"resizes (at most {max(map(len, runs))}), {undone} rollbacks"
        )
    sys.exit(shares[0.05] >= 0.01)


if __name__ == "__main__":
    main()
