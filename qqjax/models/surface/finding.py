"""What a surface shows, in plain words.

Each claim rests on the test above it: no region is named unless "zero" is rejected, and no axis
unless "constant" is. So the words, the tables and the figures cannot contradict each other.
"""

import numpy as np
import pandas as pd

from qqjax.inference.hypotheses import HYPOTHESES, Contrast
from qqjax.inputs.messages import listing
from qqjax.models.surface.cells import SurfaceCells
from qqjax.output.summary import p_words

_LEVEL = 0.05
# Each test is shown only if the one whose null hypothesis implies its own is rejected.
_IMPLIED_BY = {
    "constant": "zero",
    "constant_in_y": "constant",
    "constant_in_x": "constant",
    "symmetry_in_y": "constant_in_y",
    "symmetry_in_x": "constant_in_x",
}


def term_words(fit: SurfaceCells) -> str:
    """Name the term in focus: "slope on oil", "intercept" or "coefficient on vix"."""
    if fit.focus == "intercept":
        return fit.focus
    return f"{'slope' if fit.focus == fit.x_name else 'coefficient'} on {fit.focus}"


def subject_words(fit: SurfaceCells) -> str:
    """Return "slope of y on x", "intercept, y on x" or "denoised slope of y on x"."""
    pair = f"{fit.y_name} on {fit.x_name}"
    words = f"slope of {pair}" if fit.focus == fit.x_name else f"{term_words(fit)}, {pair}"
    return f"{fit.derived} {words}{f' ({fit.scope})' * bool(fit.scope)}".strip()


def open_tests(fit: SurfaceCells) -> list[str]:
    """Return the names of the tests that the grid allows and the tests before them leave open."""
    names: list[str] = []
    for name in HYPOTHESES:
        before = _IMPLIED_BY.get(name)
        asked = before is None or (before in names and _rejects(fit, before))
        if asked and np.isfinite(fit.test(name).p_value):
            names.append(name)
    return names


def finding(fit: SurfaceCells) -> str:
    """Return a paragraph: the mean, and where the term is positive, negative or different."""
    if not np.isfinite(fit.coefficient).any():
        return ""
    mean = fit.average()
    words = f"The {subject_words(fit)} averages {mean.estimate:.3g} over the surface"
    if np.isnan(mean.p_value):
        return f"{words}."
    words += f" (95% interval {mean.lower:.3g} to {mean.upper:.3g})."
    if not _rejects(fit, "zero"):
        return f"{words} {_nothing_found(fit, mean)}"
    found = f"The surface is not zero ({p_words(fit.test('zero').p_value)})."
    return " ".join(filter(None, [words, found, _signs(fit), _shape(fit)]))


def short_finding(fit: SurfaceCells) -> str:
    """Return the finding in two or three words, for a row of a table."""
    if not fit.n_draws or np.isnan(fit.test("zero").p_value):
        return "not tested"
    if not _rejects(fit, "zero"):
        return "weak evidence" if _hint(fit, fit.average()) else "none found"
    signs = {*np.sign(significant_regions(fit).estimate)}
    words = {1: "positive", -1: "negative"}[signs.pop()] if len(signs) == 1 else ""
    words = words or ("both signs" if signs else "not zero")
    return f"{words}, varies" if _rejects(fit, "constant") else words


def significant_regions(fit: SurfaceCells, level: float = _LEVEL) -> pd.DataFrame:
    """Return the rows of `regions` whose family-wise p-value is below a level."""
    regions = fit.regions()
    return regions[regions.p_value_adjusted < level]


def _rejects(fit: SurfaceCells, name: str) -> bool:
    return fit.test(name).p_value < _LEVEL


def _hint(fit: SurfaceCells, mean: Contrast) -> str:
    """Name what differs from zero, when the whole surface does not."""
    if mean.p_value < _LEVEL:
        return "That mean"
    return "A cell or two" if (fit.p_value_adjusted < _LEVEL).any() else ""


def _nothing_found(fit: SurfaceCells, mean: Contrast) -> str:
    p_value = p_words(fit.test("zero").p_value)
    if hint := _hint(fit, mean):
        return (
            f"{hint} alone would differ from zero, but the evidence is weak: the test that allows "
            f"for every pattern that was looked for does not reject a surface of zeros ({p_value})."
        )
    regions = fit.regions()
    reach = regions[["lower", "upper"]].abs().max(axis=None)
    words = f"No departure from zero is found ({p_value}). The data could still hide a mean "
    words += f"as large as {max(-mean.lower, mean.upper):.3g} in size"
    return words + f", or {reach:.3g} within one region." if len(regions) > 1 else f"{words}."


def _signs(fit: SurfaceCells) -> str:
    regions, found, parts = fit.regions(), significant_regions(fit), []
    for word, own in (
        ("positive", found[found.estimate > 0]),
        ("negative", found[found.estimate < 0]),
    ):
        pairs = list(zip(own.y_region, own.x_region, strict=True))
        if len(pairs) == len(regions) > 1:
            return f"It is {word} in every region."
        places = ["on average"] * (("all", "all") in pairs)
        for axis, name in enumerate((fit.y_name, fit.x_name)):
            bands = [pair[axis] for pair in pairs if pair[1 - axis] == "all" != pair[axis]]
            whose = f"the {listing(bands)} quantiles" if len(bands) < 3 else "all quantiles"
            places += [f"at {whose} of {name}"] * bool(bands)
        places += [
            f"in the {y} third of {fit.y_name} by the {x} third of {fit.x_name}"
            for y, x in pairs
            if "all" not in (y, x) and (y, "all") not in pairs and ("all", x) not in pairs
        ]
        parts += [f"It is {word} {listing(places)}."] * bool(places)
    return " ".join(parts) or "No single region shows it, once all of them are allowed for."


def _shape(fit: SurfaceCells) -> str:
    if np.isnan(p_value := fit.test("constant").p_value):
        return ""
    if not _rejects(fit, "constant"):
        return f"The data do not show that it varies from cell to cell ({p_words(p_value)})."
    means, parts = fit.regions().set_index(["y_region", "x_region"]).estimate, []
    for axis, name in (("y", fit.y_name), ("x", fit.x_name)):
        if _rejects(fit, f"constant_in_{axis}"):
            other = "x_region" if axis == "y" else "y_region"
            bands = means.xs("all", level=other).drop("all")
            figures = listing([f"{mean:.3g} in the {band} third" for band, mean in bands.items()])
            parts.append(f"with the quantile of {name}" + f" ({figures})" * bool(figures))
    how = " and ".join(parts) or "from cell to cell"
    return f"It varies {how}; one number for all cells is rejected ({p_words(p_value)})."
