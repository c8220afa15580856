"""The parts of `pgsim.timeout`. None needs torch or the simulator."""
