"""The wheel's `hexloom` command, which becomes the compiled one."""

import sys

from hexloom._files import plugin_path
from hexloom._system import system


def main() -> None:
    system.become(plugin_path().parents[2] / "bin" / "hexloom", sys.argv[1:])


if __name__ == "__main__":
    main()
