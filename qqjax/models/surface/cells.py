"""The cells of a fitted surface."""

from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from qqjax.inference import hypotheses
from qqjax.inference.denoising import denoise
from qqjax.inference.estimates import Estimates, read_only, require_draws
from qqjax.inference.freedom import intercept_freedom
from qqjax.inference.hypotheses import Contrast, Span, SurfaceTest
from qqjax.inference.pooling import THIRDS, Tamed, pooled, tamed_draws, thirds
from qqjax.inputs.options import choice
from qqjax.inputs.sample import Sample
from qqjax.output.result import Inferred
from qqjax.output.settings import format_effects_note
from qqjax.output.tables import inference_columns

FLOAT_FIELDS = (
    "params",
    "r_squared",
    "degrees_of_freedom",
    "smoothing_width",
    "y_quantiles",
    "x_quantiles",
    "x_values",
    "n_effective",
)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class SurfaceCells(Inferred):
    """The arrays of a surface, and inference on them. `QQResult` documents the fields."""

    params: np.ndarray
    draws: np.ndarray
    terms: tuple[str, ...]
    status: np.ndarray
    r_squared: np.ndarray
    degrees_of_freedom: np.ndarray
    smoothing_width: np.ndarray
    y_quantiles: np.ndarray
    x_quantiles: np.ndarray
    x_values: np.ndarray
    n_effective: np.ndarray
    n_obs: int
    y_name: str = "y"
    x_name: str = "x"
    sample: Sample | None = None
    focus: str = ""
    term_freedom: np.ndarray | None = None
    term_reasons: tuple[str, ...] = ()
    derived: str = ""
    scope: str = ""
    derivation: str = ""
    x_minimum: float | None = None
    covariate_means: np.ndarray | None = None
    estimates: Estimates = field(init=False)  # the term in focus
    stars: ClassVar[str] = "familywise"

    def __post_init__(self) -> None:
        # Views only: the draws can be hundreds of megabytes, and a fit takes milliseconds.
        frozen: dict[str, Any] = {
            name: read_only(np.asarray(getattr(self, name), np.float64))
            for name in (*FLOAT_FIELDS, "draws")
        }
        terms = tuple(self.terms)
        vars(self).update(
            frozen,
            status=read_only(np.asarray(self.status, str)),
            terms=terms,
            notes=tuple(self.notes),
            term_freedom=None if self.term_freedom is None else read_only(self.term_freedom),
            term_reasons=tuple(self.term_reasons),
            n_obs=int(self.n_obs),
            focus=choice(self.focus, "term", terms) if self.focus else terms[:2][-1],
            sample=None if self.sample is None else _read_only_sample(self.sample),
        )
        grid = (len(self.y_quantiles), len(self.x_quantiles))
        if not self.params.shape == self.draws.shape[1:] == (*grid, len(terms)):
            raise ValueError("the shapes of the surface's arrays disagree")
        vars(self)["estimates"] = self._in_focus()

    def term(self, name: str) -> Self:
        """Return the same result with another of `terms` in focus."""
        return self if choice(name, "term", self.terms) == self.focus else replace(self, focus=name)

    @property
    def coefficient(self) -> np.ndarray:
        """The estimates of the term in focus, (Θ, T)."""
        return self.estimates.value

    @cached_property
    def failed_draws(self) -> np.ndarray:
        """How many draws gave no value for the term in focus, (Θ, T)."""
        return read_only(self.n_draws - self.estimates.deviations.n_good)

    @property
    def bandwidth(self) -> float | None:
        """The kernel's bandwidth h on the rank scale; None when no kernel was used."""
        return self.settings.bandwidth

    def table_note(self, significance: str | None) -> str:
        return f"{format_effects_note(self.sample)} {super().table_note(significance)}".strip()

    def test(self, name: str) -> SurfaceTest:
        """Test a hypothesis about the whole surface.

        Args:
            name: "zero", "constant", "constant_in_y" (the same at every θ), "constant_in_x" (the
                same at every τ), "symmetry_in_y" or "symmetry_in_x" (q against 1 − q).
        """
        choice(name, "test", tuple(hypotheses.HYPOTHESES))
        require_draws(self.n_draws, "A test")
        if name not in self._tests:
            levels = self.y_quantiles, self.x_quantiles
            statistic, p_value = hypotheses.surface_test(name, self.estimates, self._tamed, levels)
            words = hypotheses.HYPOTHESES[name].format(y=self.y_name, x=self.x_name)
            withheld = self.estimates.reason if np.isnan(p_value) else ""
            self._tests[name] = SurfaceTest(name, words, statistic, p_value, withheld)
        return self._tests[name]

    def contrast(self, first: tuple[Span, Span], second: tuple[Span, Span]) -> Contrast:
        """Compare the mean of the surface over two cells or regions, first less second.

        Each is a pair (θ, τ), whose members are one fitted quantile, an inclusive `(low, high)`
        range, or None for all. `fit.contrast((None, (0, 0.2)), (None, (0.8, 1)))` compares large
        falls in x with large rises.
        """
        masks = self._region(first, "first"), self._region(second, "second")
        require_draws(self.n_draws, "A contrast")
        if (masks[0] == masks[1]).all():
            raise ValueError("The two regions hold the same cells.")
        if missing := np.count_nonzero(np.isnan(self.std_error[masks[0] | masks[1]])):
            raise ValueError(
                f"{missing} of the cells to compare have no standard error{self._why}."
            )
        weights = masks[0] / masks[0].sum() - masks[1] / masks[1].sum()
        return Contrast.of(pooled(self.estimates, self._tamed, weights[None]))

    def average(self, region: tuple[Span, Span] = (None, None)) -> Contrast:
        """Return the mean of the term in focus over a region, with its error and p-value.

        The region is as in `contrast`. Cells without an error are left out; if none has one, the
        mean is of those with an estimate, and has no error itself.
        """
        return Contrast.of(self._means(self._region(region, "region")[None]))

    def regions(self) -> pd.DataFrame:
        """Return a new table of the means over all cells and the thirds of each axis, crossed.

        `y_region` and `x_region` are "all", "low", "middle" or "high". `p_value_adjusted` holds for
        all regions at once, and is never below that of `test("zero")`.
        """
        return self._regions.copy()

    def denoised(self) -> Self:
        """Return the surface of the term in focus, with strength borrowed across cells.

        It is nearer the truth than the cell-by-cell estimates, but is biased towards smoothness,
        so it has no errors. Test with this result, and show that one.
        """
        require_draws(self.n_draws, "Denoising")
        if np.isnan(self.std_error).all():
            raise ValueError(f"Denoising needs standard errors, and no cell has one{self._why}.")
        params = denoise(self.estimates, self._tamed, self.y_quantiles, self.x_quantiles)[..., None]
        return replace(
            self,
            params=params,
            draws=np.empty((0, *params.shape)),
            terms=(self.focus,),
            r_squared=np.full(self.status.shape, np.nan),
            term_freedom=None,
            term_reasons=(),
            derived=f"denoised {self.derived}".strip(),
        )

    @property
    def is_denoised(self) -> bool:
        """Whether `denoised` made this surface."""
        return self.derived.startswith("denoised")

    @cached_property
    def _tamed(self) -> Tamed:
        return tamed_draws(self.estimates)

    @property
    def _why(self) -> str:
        return f", because {self.estimates.reason}" if self.estimates.reason else "; see `status`"

    def _means(self, masks: np.ndarray) -> Estimates:
        """Return the means over (K, Θ, T) masks."""

        def shares(cells: np.ndarray) -> np.ndarray:
            return cells / np.maximum(cells.sum(axis=(1, 2), keepdims=True), 1)

        means = pooled(self.estimates, self._tamed, shares(masks & np.isfinite(self.std_error)))
        fitted = shares(masks & np.isfinite(self.coefficient))
        plain = (fitted * np.nan_to_num(self.coefficient)).sum(axis=(1, 2))
        plain[~fitted.any(axis=(1, 2))] = np.nan
        return replace(
            means, value=np.where(np.isnan(means.degrees_of_freedom), plain, means.value)
        )

    @cached_property
    def _regions(self) -> pd.DataFrame:
        masks = region_masks(self.y_quantiles, self.x_quantiles)
        means = self._means(np.array([*masks.values()]))
        zero = self.test("zero").p_value if self.n_draws else np.nan
        table = pd.DataFrame([*masks], columns=["y_region", "x_region"])
        adjusted = np.maximum(means.p_value_adjusted, zero)
        return table.assign(**inference_columns(means, "estimate"), p_value_adjusted=adjusted)

    def _in_focus(self) -> Estimates:
        """The term in focus with its draws, from which all inference is derived."""
        position = self.terms.index(self.focus)
        freedom = np.where(self.status == "ok", self.degrees_of_freedom, np.nan)
        if self.focus == "intercept":
            freedom = intercept_freedom(freedom)
        if self.term_freedom is not None:
            freedom = np.minimum(freedom, self.term_freedom[..., position])
        return Estimates(
            self.params[..., position],
            self.draws[..., position],
            read_only(freedom),
            self.term_reasons[position] if self.term_reasons else "",
        )

    @cached_property
    def _tests(self) -> dict[str, SurfaceTest]:
        return {}

    def _region(self, spans: tuple[Span, Span], name: str) -> np.ndarray:
        return hypotheses.region_mask((self.y_quantiles, self.x_quantiles), spans, name)


def region_masks(y_quantiles: np.ndarray, x_quantiles: np.ndarray) -> dict[tuple, np.ndarray]:
    """Return the (Θ, T) mask of each named region. An axis within one third has only "all"."""

    def parts(levels: np.ndarray) -> dict[str, np.ndarray]:
        named = zip(THIRDS, thirds(levels), strict=True)
        return {"all": levels > 0} | {name: own for name, own in named if 0 < own.mean() < 1}

    rows, columns = parts(y_quantiles), parts(x_quantiles)
    return {(y, x): np.outer(rows[y], columns[x]) for y in rows for x in columns}


def check_surface(fit: Any) -> None:
    """Refuse anything but a fitted surface."""
    if not isinstance(fit, SurfaceCells):
        raise TypeError(f"fit must be the result of qq_regression, not a {type(fit).__name__}.")


def refits(fit: SurfaceCells, methods: tuple[str, ...]) -> bool:
    """Tell whether `qq_regression` made a result by one of `methods`, so that it can be redone."""
    return fit.sample is not None and fit.settings.method in methods and not fit.derived


def own_sample(fit: SurfaceCells, subject: str, methods: tuple[str, ...]) -> Sample:
    """Return the rows of a result that `refits`."""
    if fit.sample is None or not refits(fit, methods):
        named = " or ".join(f'"{method}"' for method in methods)
        other = "one derived from others" if fit.derived else "one of qq_custom or from_arrays"
        raise ValueError(
            f"{subject} refits the model, so it needs a result of qq_regression with method "
            f"{named}, and not {other}."
        )
    return fit.sample


def _read_only_sample(sample: Sample) -> Sample:
    values = {item.name: getattr(sample, item.name) for item in fields(sample)}
    arrays: dict[str, Any] = {
        name: read_only(value) for name, value in values.items() if isinstance(value, np.ndarray)
    }
    return replace(sample, **arrays)
