"""`python -m continuum_gateway` runs this package's binary, whatever is on the PATH."""

import os
import sys

from ._binary import find_binary

if __name__ == "__main__":
    os.execv(find_binary(), ["continuum", *sys.argv[1:]])
