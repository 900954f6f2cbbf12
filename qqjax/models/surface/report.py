"""A surface's standard figures, and its report, which reads like a paper's results section."""

from dataclasses import replace

import numpy as np

from qqjax.models.surface.cells import SurfaceCells, refits
from qqjax.models.surface.drawn import raw_limits
from qqjax.models.surface.finding import term_words
from qqjax.models.surface.heatmap import heatmap_spec
from qqjax.models.surface.relief import contour_spec, surface_spec
from qqjax.models.surface.slices import slices_spec
from qqjax.models.surface.summary import summarise
from qqjax.models.surface.tables import regions_table
from qqjax.output.plots.grid import tails_and_middle
from qqjax.output.result import Chapter, Exhibit


def surface_exhibits(fit: SurfaceCells) -> list[Exhibit]:
    term, y, x = f"{fit.derived} {term_words(fit)}".strip(), fit.y_name, fit.x_name
    many_rows, many_columns = (size > 1 for size in fit.status.shape)
    exhibits, tested = [], np.isfinite(fit.p_value).any()
    if tested and fit.status.size > 1:
        words = f"The {term}, with the noise taken out by borrowing strength across cells."
        spec = heatmap_spec(fit.denoised(), limits=raw_limits([fit]))
        exhibits.append(Exhibit("denoised", words, spec))
    words = f"The {term} in each cell. Point at a cell for its estimate"
    words += ", interval and p-values." if tested else "."
    exhibits.append(Exhibit("heatmap", words, heatmap_spec(fit)))
    if many_rows and many_columns:
        exhibits += [
            Exhibit("surface", "The same as a surface. Drag to turn it.", surface_spec(fit)),
            Exhibit("contour", "The same as contours.", contour_spec(fit)),
        ]
    if many_columns:
        spec = slices_spec(fit, y_quantiles=tails_and_middle(fit.y_quantiles))
        exhibits.append(Exhibit("slices-y", f"Cuts at fixed quantiles θ of {y}.", spec))
    if many_rows:
        spec = slices_spec(fit, x_quantiles=tails_and_middle(fit.x_quantiles))
        exhibits.append(Exhibit("slices-x", f"Cuts at fixed quantiles τ of {x}.", spec))
    if "intercept" in fit.terms and fit.focus != "intercept":
        words = f"The intercept: the fitted θ-quantile of {y} when {x} is at its τ-quantile"
        others = fit.sample is None or fit.sample.control_names or fit.sample.moderator_names
        words += " and any other covariates are zero." if others else "."
        spec = heatmap_spec(fit.term("intercept"), significance=None)
        exhibits.append(Exhibit("intercept", words, spec))
    if np.isfinite(fit.r_squared).any():
        words = "The share of each cell's check loss that the fit removes, against a constant."
        exhibits.append(Exhibit("r-squared", words, heatmap_spec(fit, "rsquared")))
    return exhibits


def surface_chapters(fit: SurfaceCells) -> list[Chapter]:
    """Return the finding, the surfaces, the regions and the checks, which refit the model."""
    summary, exhibits = summarise(fit), surface_exhibits(fit)
    main = [shown for shown in exhibits if shown.name in ("denoised", "heatmap", "surface")]
    tested = np.isfinite(fit.p_value).any()
    return [
        Chapter("Finding", [*filter(None, [summary.finding])]),
        Chapter("The surface", main),
        Chapter("Regions", [regions_table(fit, "familywise")] if tested else []),
        *(_checks(fit) if refits(fit, ("kernel", "subset")) else ()),
        Chapter("The fit", summary.sections),
        Chapter("More figures", exhibits[len(main) :]),
    ]


def _checks(fit: SurfaceCells) -> list[Chapter]:
    # Only a report needs the solver; a result that was loaded does without it until then.
    from qqjax.engine.choice import Placement
    from qqjax.models.surface.sensitivity import at_bandwidths
    from qqjax.models.surface.validation import qq_validation

    chapters = []
    if fit.focus == fit.x_name:
        check = qq_validation(fit, verbose=False)
        blocks: list = [f"{check.methods()} {check.summary().finding}", *check.exhibits()]
        chapters.append(Chapter("Against quantile regression", blocks))
    if fit.bandwidth is not None:
        widths = fit.bandwidth * np.array([0.7, 1, 1.4, 2])
        estimates = replace(fit, draws=np.empty((0, *fit.params.shape)))
        view = at_bandwidths(estimates, widths, Placement.of("auto", None, False), scored=False)
        chapters.append(Chapter("Other bandwidths", [view.summary().finding, *view.exhibits()]))
    return chapters
