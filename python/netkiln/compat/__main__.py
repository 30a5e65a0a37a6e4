"""python -m netkiln.compat [OPTIONS] (SCRIPT | -m MODULE) [ARGS]"""

import argparse
import os
import runpy
import sys

from netkiln.compat import _options, install


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m netkiln.compat",
        usage="%(prog)s [OPTIONS] (SCRIPT | -m MODULE) [ARGS]",
        description="Runs a script written for MindSpore or Paddle on netkiln.",
        allow_abbrev=False,
    )
    _options.declare(parser.add_argument)
    parser.add_argument("-m", dest="is_module", action="store_true", help="run a module")
    parser.add_argument("command", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    given = parser.parse_args()
    if not given.command:
        parser.error("name a script")
    target = given.command[0]
    if not given.is_module and not os.path.exists(target):
        parser.error(f"there is no script {target}")
    install(**_options.keywords(given))
    sys.argv = given.command
    if given.is_module:
        runpy.run_module(target, run_name="__main__", alter_sys=True)
        return
    # As `python SCRIPT` does, in place of the current folder that -m has put there.
    if not sys.flags.safe_path:
        sys.path[0] = os.path.dirname(os.path.realpath(target))
    # Graph mode reads the source later, perhaps from another folder.
    runpy.run_path(os.path.abspath(target), run_name="__main__")


if __name__ == "__main__":
    main()
