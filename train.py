"""The same as `sb3-semioffline train`; see `python train.py --help`."""

import sys

from sb3_semioffline.zoo.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
