"""The way back from the solver's β to the user's coefficients."""

from typing import NamedTuple

from qqjax.solver.backend import Array
from qqjax.solver.linalg import epsilon


class Units(NamedTuple):
    """Standardised coefficients are A'·(pilot + scale·β). The user's are U·those + offset."""

    transform: Array  # (C, p, p), the A above
    pilot: Array  # (C, p)
    scale: Array  # (C,) of the residuals, in spreads of y
    to_user: Array  # (C, p, p), the U above
    offset: Array  # (C, p): the centre of y, on the intercept
    rounding: Array  # (C,) the error that the data bring to a standardised coefficient


def standardised(units: Units, solution: Array) -> tuple[Array, Array]:
    """Return the standardised coefficients of (C, Θ, p, B) solutions, and their rounding errors."""
    back, pilot = units.transform.mT[:, None], units.pilot[:, None, :, None]
    scaled = units.scale[:, None, None, None] * solution
    sizes = units.rounding[:, None, None, None] + 100 * epsilon(scaled) * (abs(pilot) + abs(scaled))
    return back @ (pilot + scaled), abs(back) @ sizes


def in_user_units(units: Units, coefficients: Array) -> Array:
    """Return the user's (C, Θ, p) coefficients, from (C, Θ, p) standardised ones."""
    return coefficients @ units.to_user.mT + units.offset[:, None]


def to_user_changes(units: Units, changes: Array) -> Array:
    """Return the change in the user's coefficients for (C, Θ, p, k) changes in the solutions."""
    jacobian = units.scale[:, None, None] * (units.to_user @ units.transform.mT)
    return jacobian[:, None] @ changes
