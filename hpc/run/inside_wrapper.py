"""The first program inside a wrapper. It restores the job's environment, and runs a module.

`above_wrapper.sh` runs it by its path, since a container may have cleared PYTHONPATH.

    python inside_wrapper.py RELAY_FOLDER MODULE ARGUMENT...
"""

import os
import runpy
import signal
import sys
from pathlib import Path


def main() -> None:
    _, relay, module, *arguments = sys.argv
    for setting in filter(None, Path(relay, "environment").read_bytes().split(b"\0")):
        name, _, value = setting.partition(b"=")
        os.environb.setdefault(name, value)  # What the wrapper sets goes first.
    sys.path[0] = source = str(Path(__file__).parents[2])
    os.environ["PYTHONPATH"] = ":".join(filter(None, (source, os.environ.get("PYTHONPATH"))))
    os.environ["GROKFSS_RELAY"] = relay
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # Only the wrapper had to ignore it.
    sys.argv = [module, *arguments]
    runpy.run_module(module, run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    main()
