"""The same as `dgtf tune`."""

import sys

from dgtf.cli import main

if __name__ == "__main__":
    main(["tune", *sys.argv[1:]])
