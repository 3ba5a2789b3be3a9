"""The same as `dgtf export`."""

import sys

from dgtf.cli import main

if __name__ == "__main__":
    main(["export", *sys.argv[1:]])
