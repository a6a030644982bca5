"""`python -m dm_operator.cli.plugin` is `kubectl-dm`."""

from dm_operator.cli.plugin.main import main

main()
