"""The parts from which figures are drawn."""
