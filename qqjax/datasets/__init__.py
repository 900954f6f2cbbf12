"""Example data, and simulators whose true answers are known."""

from qqjax.datasets.audits import audit_delays
from qqjax.datasets.bundled import engel, oil_and_stocks, okun
from qqjax.datasets.simulation import DESIGNS, Simulation, simulate

__all__ = ["DESIGNS", "Simulation", "audit_delays", "engel", "oil_and_stocks", "okun", "simulate"]
