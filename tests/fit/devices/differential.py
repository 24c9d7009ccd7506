"""The same with devices from DRA: `python -m tests.fit.devices.differential [CASES [FIRST_SEED]]`."""

import sys

from tests.fit import differential
from tests.fit.devices.cases import DeviceCase


def main(count=1000, first=0):
    return differential.main(count, first, DeviceCase, least_equal=0.95)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
