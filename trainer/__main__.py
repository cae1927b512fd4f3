"""For launchers that take a module: `accelerate launch -m weightloop.trainer evolve CONFIG`."""

from .cli import main

main()
