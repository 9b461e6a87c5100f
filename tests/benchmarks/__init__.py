"""Speed, as ratios to a peer in the same run, with the answers checked. Run a module: `python -m tests.benchmarks.grids`."""
