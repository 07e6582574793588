"""`python -m ksim`."""

import os
import sys

if __name__ == "__main__":
    # Python looks in the current folder first, where a `random.py` may be anyone's. Even pathlib must wait.
    if not sys.flags.safe_path and sys.path[0] != os.path.dirname(os.path.dirname(__file__)):  # noqa: PTH120
        del sys.path[0]

    from ksim.cli import main

    main()
