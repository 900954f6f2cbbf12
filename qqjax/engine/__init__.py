"""Runs the solver: the two back ends, the choice between them, and the one schedule."""
