"""The same as `dgtf train`."""

import sys

from dgtf.cli import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
