"""How a surface was fitted: as a paragraph for a paper, and as its options."""

import numpy as np

from qqjax.inputs.messages import listing
from qqjax.models.surface.cells import SurfaceCells
from qqjax.models.surface.summary import BANDWIDTH_RULES, count_cells_by_loss
from qqjax.output.settings import block_words, effects_words, errors_words, using_words

_DENOISED = (
    "The denoised surface is the posterior mean of a Gaussian process on the normal scores of θ "
    "and τ, with the draws' covariance as the noise, averaged over priors by their marginal "
    "likelihood; it serves for display, and no test rests on it."
)


def methods_paragraph(fit: SurfaceCells) -> str:
    """Return prose that states what was done in this fit, and nothing that was not."""
    sentences = [
        _design(fit),
        *_estimator(fit),
        *_covariates(fit),
        fit.derivation,
        *_inference(fit),
    ]
    if fit.is_denoised or np.isfinite(fit.p_value).any():
        sentences.append(_DENOISED)
    if failed := np.count_nonzero(np.isnan(fit.coefficient)):
        sentences.append(f"{failed} of the {fit.status.size} cells could not be estimated.")
    return " ".join(filter(None, sentences))


def surface_options(fit: SurfaceCells) -> dict[str, object]:
    """Return the options that reproduce the estimates, in the words of `qq_regression`."""
    settings, sample = fit.settings, fit.sample
    options: dict[str, object] = {
        "y": fit.y_name,
        "x": fit.x_name,
        "y_quantiles": ", ".join(f"{level:.10g}" for level in fit.y_quantiles),
        "x_quantiles": ", ".join(f"{level:.10g}" for level in fit.x_quantiles),
        "method": settings.method,
        "degree": settings.degree,
        "bandwidth": settings.bandwidth,
    }
    if sample is not None:
        options |= {
            "smoothing": settings.smoothing,
            "unit": sample.timeline.unit_name or None,
            "time": sample.timeline.time_name or None,
            "lags": sample.lags,
            "controls": ", ".join(sample.control_names[sample.lags :]) or None,
            "moderators": ", ".join(sample.moderator_names) or None,
            "fixed_effects": sample.effects and ", ".join(sample.effects.names),
            "weights": "given" if np.ptp(sample.weights) else None,
            "min_obs": settings.min_obs,
        }
    return options


def _design(fit: SurfaceCells) -> str:
    rows, columns = fit.status.shape
    words = (
        f"We estimate a quantile-on-quantile regression (Sim and Zhou, 2015) of {fit.y_name} on "
        f"{fit.x_name}, at {rows} quantiles θ of {fit.y_name} and {columns} quantiles τ of "
        f"{fit.x_name}"
    )
    return f"{words}{using_words(fit.sample, fit.n_obs)}."


def _estimator(fit: SurfaceCells) -> list[str]:
    settings, x = fit.settings, fit.x_name
    shape = "quadratic" if settings.degree == 2 else "linear"
    if settings.method == "subset":
        local = (
            f"For each pair (θ, τ) we fit a {shape} θ-quantile regression to the observations at "
            f"or below the τ-quantile of {x}, so the slope describes that whole range."
        )
    elif settings.method == "kernel":
        rule = BANDWIDTH_RULES.get(settings.bandwidth_rule)
        width = "each sample's own" if fit.bandwidth is None else f"{fit.bandwidth:.3g}"
        local = (
            f"For each pair (θ, τ) we fit a local {shape} θ-quantile regression around the "
            f"τ-quantile of {x}, weighting observations by a Gaussian kernel in the distance "
            f"between τ and the empirical distribution function of {x}. The bandwidth is "
            f"{width}{f', {rule}' if rule else ''}. Unlike Sim and Zhou, we take that function to "
            "be (mid-rank − ½)/n, which treats ties and the two tails evenly"
        )
        local += (
            ", and add a squared term, which lessens the bias." if settings.degree == 2 else "."
        )
    else:
        return []
    return [local, _describe_loss(fit)]


def _describe_loss(fit: SurfaceCells) -> str:
    exact_count, smoothed_count = count_cells_by_loss(fit)
    if fit.settings.smoothing == 0 or (exact_count and not smoothed_count):
        return "The check loss is minimised exactly."
    smoothing = "smoothed by convolution with an Epanechnikov kernel (He, Pan, Tan and Zhou, 2023)"
    if not exact_count:
        return f"The check loss is {smoothing}."
    return (
        f"The check loss is minimised exactly in {exact_count:,} cells, where ties or a "
        f"near-perfect fit rule out smoothing. In the other {smoothed_count:,} it is {smoothing}."
    )


def _covariates(fit: SurfaceCells) -> list[str]:
    if (sample := fit.sample) is None:
        return []
    lags = {0: [], 1: [f"one lag of {fit.y_name}"]}.get(
        sample.lags, [f"{sample.lags} lags of {fit.y_name}"]
    )
    sentences = []
    if controls := [*lags, *sample.control_names[sample.lags :]]:
        sentences.append(f"Each regression controls for {listing(controls)}.")
    if sample.moderator_names:
        sentences.append(
            f"The level and the slope may vary with {listing(sample.moderator_names)}; the slope "
            "is reported at the sample mean."
        )
    if np.ptp(sample.weights):
        sentences.append("Observations also carry sampling weights.")
    return [*sentences, effects_words(sample)]


def _inference(fit: SurfaceCells) -> list[str]:
    withheld = [fit.withheld] if fit.withheld else []
    if not np.isfinite(fit.std_error).any():
        return withheld
    freedom = fit.estimates.degrees_of_freedom[np.isfinite(fit.std_error)]
    return [
        errors_words(fit.settings, fit.n_draws),
        block_words(fit.settings),
        "The same draws serve every cell.",
        "Pointwise intervals and p-values use Student's t distribution, whose degrees of freedom "
        "are three times the effective number of observations beyond the quantile, and fewer with "
        f"blocks, clusters or a rare term; here they run from {freedom.min():.0f} to "
        f"{freedom.max():.0f}.",
        f"Because the surface has {fit.status.size} cells, we also report sup-t uniform bands and "
        "step-down p-values that control the family-wise error rate (Romano and Wolf, 2005); we "
        "cap those at twice Holm's, since in small samples the draws have heavier tails than the "
        "estimates.",
        "For the same reason, the errors of means over regions come from draws that are clipped at "
        "2.25 robust standard deviations and rescaled. Tests about the whole surface average the "
        "evidence of 36 such means and trends, and also reject if a single cell passes "
        "Bonferroni's bound at a fifth of the level.",
        *withheld,
    ]
