"""The same as `sb3-semioffline enjoy`; see `python enjoy.py --help`."""

import sys

from sb3_semioffline.zoo.cli import main

if __name__ == "__main__":
    sys.exit(main(["enjoy", *sys.argv[1:]]))
