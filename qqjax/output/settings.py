"""How a model was fitted and to which rows, as a record and in words."""

from dataclasses import dataclass

from qqjax.inputs.messages import label_text, listing
from qqjax.inputs.sample import Sample


@dataclass(frozen=True)
class Settings:
    """The options of a fit, with each "auto" resolved where it resolves to one value."""

    method: str = "custom"  # "kernel", "subset" or "custom"
    degree: int | None = None
    bandwidth: float | None = None  # None for "subset"
    bandwidth_rule: str = "given"  # "auto", "cv", "gradient" or "given"
    smoothing: float | str = "auto"  # 0 is the exact fit
    min_obs: float = 10
    bootstrap: str | None = None  # a scheme, such as "pairs" or "stationary"; None without draws
    bootstrap_reason: str = ""  # why "auto" chose it, as a phrase: "the rows have a date index"
    block_length: float | None = None
    seed: int = 0
    backend: str = ""  # "numpy" or "jax"; "" if it was not recorded
    block_from_data: bool = False  # whether a rule chose the block length
    draw_method: str = "refit"  # as it was given; "auto" is resolved cell by cell
    linearized_count: int = 0  # cells whose draws are first-order
    refitted_count: int = 0  # cells that each draw refits


def bootstrap_words(settings: Settings) -> str:
    """Name the resampling scheme: "stationary bootstrap (mean block length 4.2)"."""
    words = f"{settings.bootstrap} bootstrap" if settings.bootstrap else "bootstrap"
    if settings.block_length is None:
        return words
    mean = "" if settings.bootstrap == "block" else "mean "
    return f"{words} ({mean}block length {round(settings.block_length, 1):g})"


def draws_words(settings: Settings, n_draws: int) -> str:
    """Say how many draws there are, of which scheme, and why."""
    if not n_draws:
        return "none, so there are no standard errors or tests"
    if not settings.bootstrap:
        return f"{n_draws:,} draws"
    reason = f", because {settings.bootstrap_reason}" if settings.bootstrap_reason else ""
    text = f"{n_draws:,} draws of the {bootstrap_words(settings)}{reason}; seed {settings.seed}"
    return f"{text}; {format_draw_method(settings)}" if settings.linearized_count else text


def format_draw_method(settings: Settings) -> str:
    """Return "linearized in 357 cells and refitted in 4"."""
    unit = "fit" if settings.method == "global" else "cell"
    count = settings.linearized_count
    text = f"linearized in {count:,} {unit}{'' if count == 1 else 's'}"
    return (
        f"{text} and refitted in {settings.refitted_count:,}" if settings.refitted_count else text
    )


def backend_rows(settings: Settings) -> list[tuple[str, str]]:
    """Return a summary's row for the back end that ran, if that is known."""
    names = {"numpy": "NumPy", "jax": "JAX"}
    return [("Back end", names[settings.backend])] if settings.backend else []


def period_words(sample: Sample | None) -> str:
    """Return "1986-02-01 to 2018-11-01" for dated rows, and "" for others."""
    if sample is None or (times := sample.timeline.times) is None:
        return ""
    return f"{label_text(times[0])} to {label_text(times[-1])}"


def units_words(sample: Sample | None) -> str:
    """Return " of 11 units (firm)" for a panel, and "" for other rows."""
    if sample is None or (timeline := sample.timeline).unit is None:
        return ""
    name = "" if timeline.unit_name == "unit" else f" ({timeline.unit_name})"
    return f" of {timeline.n_units:,} units{name}"


def rows_words(sample: Sample) -> str:
    """Return "378 rows, 1987-06-01 to 2018-11-01; 3 dropped (2 missing and 1 lost to lags)"."""
    rows = f"{len(sample.y):,} rows{units_words(sample)}"
    words = ", ".join(filter(None, [rows, period_words(sample)]))
    if (effects := sample.effects) is not None:
        words += f"; {effects.n_levels:,} fixed effects ({', '.join(effects.names)})"
    if not sample.dropped:
        return words
    causes = listing([f"{count:,} {cause}" for cause, count in sample.dropped.items()])
    return f"{words}; {sample.n_dropped:,} dropped ({causes})"


def using_words(sample: Sample | None, n_obs: int) -> str:
    """Return ", using 378 observations from 1987-06-01 to 2018-11-01", to end a sentence."""
    period = f" from {period_words(sample)}" if period_words(sample) else ""
    return f", using {n_obs:,} observations{units_words(sample)}{period}" if n_obs else ""


def errors_words(settings: Settings, n_draws: int) -> str:
    """Return the sentences of a methods paragraph that say where the errors come from."""
    words = f"Standard errors come from {n_draws:,} draws of the {bootstrap_words(settings)}."
    if settings.bootstrap == "stationary":
        words = f"{words[:-2]}; Politis and Romano, 1994)."
    if settings.bootstrap == "panel":
        words += (
            " Each draw resamples both whole units and blocks of whole dates, and the draws are "
            "scaled to the two-way cluster-robust variance (Cameron, Gelbach and Miller, 2011), "
            "widened for shocks that persist over dates."
        )
    if settings.linearized_count:
        words += (
            f" The draws are {format_draw_method(settings)}: a linearized draw is the sum of the "
            "resampled rows' influence functions."
        )
    return words


def block_words(settings: Settings) -> str:
    """Return the sentence that says how the data chose the block length, if they did."""
    return (
        "The block length is the longest that the rule of Politis and White (2004), as corrected "
        "by Patton, Politis and White (2009), gives for the fit's scores at several quantiles."
    ) * settings.block_from_data


def effects_words(sample: Sample) -> str:
    """Return the sentences that say how fixed effects were removed, if there are any."""
    if sample.effects is None:
        return ""
    return (
        f"Fixed effects for {listing(sample.effects.names)} shift all quantiles alike, and are "
        "removed first (Canay, 2011). Unlike Canay, we let that least-squares step bend in the "
        "regressors, by a quadratic spline. The errors allow for the step's noise, and for the "
        "bias that few rows in a level can leave."
    )


def format_effects_note(sample: Sample | None) -> str:
    """Return the sentence under a table that names the fixed effects, if there are any."""
    if sample is None or sample.effects is None:
        return ""
    return f"With fixed effects for {listing(sample.effects.names)}."
