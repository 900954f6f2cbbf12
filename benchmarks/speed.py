"""Time qqjax beside its peers on this machine's cores. Needs R with quantreg.

Usage: python benchmarks/speed.py [SECTION ...]

The sections are cold, plain, auto, warm, draws, compiling, hard and others; all run by default.
"others" also needs R's conquer, and statsmodels and mqqr from PyPI.
"""

import os
import resource
import subprocess
import sys
import tempfile
import time
import warnings
from functools import partial
from importlib.metadata import version
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from jobs import HEADLINE, Job, in_new_process, print_header, print_row, seconds, warm_seconds
from quantile_regression import Job as LinearJob
from quantile_regression import simulate

import qqjax as qq
from qqjax.engine.choice import Placement
from qqjax.fitting.jobs import surface_job
from qqjax.inputs.prepare import prepare_sample
from qqjax.output.settings import Settings
from qqjax.solver.weights import default_bandwidth

os.environ["JAX_PLATFORMS"] = "cpu"  # for the new processes
HERE = Path(__file__).parent
SCRATCH = tempfile.TemporaryDirectory()
DEFAULTS = (Job("kernel", 500, defaults=True), Job("kernel", 5000, defaults=True))


def r_command(job, engine, columns, repeats=1, data=None, controls=None):
    y, x = data or job.data()
    table = pd.DataFrame({"y": y, "x": x}).join(pd.DataFrame(controls))
    if job.method == "kernel":
        table = table.assign(lag=table.y.shift()).dropna()
    path = Path(SCRATCH.name) / "job.csv"
    table.to_csv(path, index=False)
    model = (2, default_bandwidth(len(table))) if job.defaults else (1, 0.05)
    arguments = HERE / "peers.R", path, engine, job.method, *model, job.grid, job.draws
    return ["Rscript", *map(str, (*arguments, columns, repeats))]


def run(command, **options):
    return subprocess.run(command, check=True, capture_output=True, text=True, **options).stdout


def warm():
    """The ratios of each job by refits, and by the default where that linearizes any cell."""
    print_header("job", "draws", "quantreg, s", "smoothed, s", "ratio", "exact, s", "ratio")
    for job in (*HEADLINE, *DEFAULTS):
        # An even number of columns keeps two cores equally busy, which favours R.
        columns, repeats = (job.grid, 3) if job.n <= 500 else (10, 1)
        peer = float(run(r_command(job, "br" if job.draws else "pfn", columns, repeats)))
        sampled = f" ({columns} columns, scaled)" * (columns < job.grid)
        for method in ("refit", "auto"):
            calls = [job.call(smoothing=s, device="cpu", draw_method=method) for s in ("auto", 0)]
            counts = (
                [call().settings.linearized_count for call in calls] if method == "auto" else []
            )
            if counts and not any(counts):
                continue
            label = f"linearized in {counts[0]} and {counts[1]} cells" if counts else "refitted"
            times = [warm_seconds(call) for call in calls]
            cells = [text for ours in times for text in (f"{ours:.3f}", f"{peer / ours:.1f}×")]
            print_row(job, label if job.draws else "", f"{peer:.2f}{sampled}", *cells)


def time_long_fit(row_count, bootstrap, distribution):
    """Print the seconds of the estimates, and of a call with 1,000 draws and its summary."""
    rng = np.random.default_rng(1)
    x = rng.normal(size=row_count) if distribution == "normal" else rng.standard_t(5, row_count)
    y = 0.5 * x + rng.standard_t(5, row_count)
    fit = partial(qq.qq_regression, y, x, bootstrap=bootstrap, verbose=False)
    calls = partial(fit, n_boot=0), lambda: str(fit(n_boot=1000))
    repeats = 2 if row_count < 500_000 and distribution == "normal" else 1
    print(*(min(seconds(call)[0] for _ in range(repeats)) for call in calls))
    print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9)


def draws():
    """What 1,000 draws add to the estimates of a long sample. Each row is a new process."""
    names = "estimates, s", "with draws, s", "ratio", "peak memory, GB"
    print_header("rows", "bootstrap", "x", *names)
    cases = [*product((20_000, 104_000, 1_000_000), ("pairs", "stationary"), ["normal"])]
    for case in [*cases, (20_000, "pairs", "t(5)"), (104_000, "pairs", "t(5)")]:
        program = f"import speed; speed.time_long_fit{case}"
        alone, whole, memory = map(float, run([sys.executable, "-c", program], cwd=HERE).split())
        figures = alone, whole, whole / alone, memory
        print_row(f"{case[0]:,}", *case[1:], *(f"{figure:.2f}" for figure in figures))


def compiling():
    """Trace and compile `jit(core.bootstrap_grid)` for 500 rows, 19 × 19 cells and 200 draws."""
    import jax

    (y, x), grid = DEFAULTS[0].data(), np.arange(1, 20) / 20
    with jax.enable_x64(True):
        program = jax.jit(lambda *args: qq.core.bootstrap_grid(*args, grid, grid, n_boot=200).draws)
        start, arguments = time.process_time(), (jax.random.key(0), y, x)
        elapsed, compiled = seconds(lambda: program.lower(*arguments).compile())
        processor = time.process_time() - start
        running = warm_seconds(lambda: compiled(*arguments).block_until_ready(), 0.5)
    print_header("compiling, s", "its CPU time, s", "one call, s")
    print_row(f"{elapsed:.1f}", f"{processor:.1f}", f"{running:.2f}")


def hard():
    """Many terms and tied y, warm, with the default degree and bandwidth."""
    print_header("job", "quantreg, s", "qqjax, s", "ratio")
    usual, short = DEFAULTS[0], Job("kernel", 280, defaults=True)
    (y, x), rng = usual.data(), np.random.default_rng(0)
    for name, (job, data, controls) in {
        "13 dummies, n = 280": (short, short.data(), np.eye(14)[np.arange(280) % 14, 1:]),
        "10 controls, n = 500": (usual, (y, x), rng.normal(size=(500, 10))),
        "y in five whole numbers, n = 500": (usual, (y.round().clip(-2, 2), x), None),
        "y zero in 70% of 500 rows": (usual, (y * (rng.random(500) < 0.3), x), None),
    }.items():
        # On exact ties quantreg's simplex can cycle for ever, so its y is dithered.
        dithered = data[0] + rng.uniform(-1e-6, 1e-6, job.n), data[1]
        peer = float(run(r_command(job, "br", 4, data=dithered, controls=controls)))
        fit = partial(qq.qq_regression, *data, controls=controls, **job.options())
        with warnings.catch_warnings(action="ignore", category=qq.QQWarning):
            ours = warm_seconds(lambda: fit().std_error)  # noqa: B023
        print_row(name, f"{peer:.2f} (4 columns, scaled)", f"{ours:.2f}", f"{peer / ours:.1f}×")


def python(program, repeats=3):
    """Return the seconds of a program in a new process, which has no compile cache."""
    return in_new_process([sys.executable, "-c", f"import qqjax as qq; {program}"], repeats)[0]


def cold():
    print_header("job, from a new process", "quantreg, s", "qqjax, s", "ratio")

    def compare(command, programs):
        peer = in_new_process(command, 2)[0]
        for name, program in programs.items():
            ours = python(program, 1 if "'jax'" in program else 3)
            print_row(name, f"{peer:.2f}", f"{ours:.2f}", f"{peer / ours:.1f}×")

    oil = qq.datasets.oil_and_stocks()
    model = "'stock_return', 'oil_change', qq.datasets.oil_and_stocks(), lags=1"
    fit = f"qq.qq_regression({model}{{}}).p_value"
    job = Job("kernel", len(oil), draws=500, defaults=True)
    programs = {
        "oil and stocks: n = 377, one lag, the defaults": fit.format(""),
        'the same, `backend="jax"`': fit.format(", backend='jax'"),
    }
    compare(r_command(job, "br", 19, data=(oil.stock_return, oil.oil_change)), programs)
    subset = "from jobs import HEADLINE; HEADLINE[0].call(backend='auto'{})()"
    programs = {
        str(HEADLINE[0]): subset.format(""),
        "the same, exact": subset.format(", smoothing=0"),
    }
    compare(r_command(HEADLINE[0], "br", 19), programs)

    out = Path(SCRATCH.name) / "out"
    oil.to_csv(path := out.with_name("oil.csv"))
    line = [sys.executable, "-m", "qqjax"]
    model = ["--y", "stock_return", "--x", "oil_change", "--lags", "1"]
    for name, command in {
        "imports alone": [sys.executable, "-c", "import qqjax; qqjax.qq_regression"],
        "`qqjax demo`, with its report": [*line, "demo", "--out", out],
        "`qqjax fit` on oil and stocks, with its report": [
            *line,
            "fit",
            path,
            *model,
            "--out",
            out,
        ],
        "`study.py`: twelve calls": [sys.executable, HERE / "study.py"],
    }.items():
        print_row(name, "", f"{in_new_process(command, 2)[0]:.2f}", "")


def plain():
    """One median regression without errors. Both read the same binary file."""
    print_header("rows", "regressors", "quantreg, s", "qqjax, s", "ratio")
    path = Path(SCRATCH.name) / "plain.bin"
    for rows, k in product((1000, 100_000, 1_000_000), (2, 10)):
        np.vstack([(pair := simulate(LinearJob(rows, k, 0)))[0], pair[1].T]).tofile(path)
        script = ["Rscript", HERE / "quantile_regression.R", path, str(rows), "0.5", "0"]
        peer = min(
            in_new_process([*script, m, "0"], 2)[0] for m in ("pfn", "fn")[: 1 + (rows < 1e6)]
        )
        read = f"import numpy; d = numpy.fromfile({str(path)!r}).reshape({k + 1}, -1)"
        ours = python(f"{read}; qq.quantile_regression(d[0], d[1:].T, n_boot=0)", 2)
        print_row(f"{rows:,}", k, f"{peer:.2f}", f"{ours:.2f}", f"{peer / ours:.1f}×")


def auto():
    print_header(
        "job, from a new process", "NumPy, s", "JAX, s", '`"auto"` picks', "over the better"
    )
    sizes = (50, 500), (1000, 500), (20_000, 500), (50_000, 2000), (1_000_000, 0)
    jobs = [(Job("kernel", n, draws=draws, defaults=True), "auto") for n, draws in sizes]
    jobs += [
        (Job("kernel", n, draws=draws, defaults=True), 0)
        for n, draws in ((500, 500), (3000, 200), (3000, 1000), (100_000, 0))
    ]
    for job, smoothing in jobs:
        options = f"smoothing={smoothing!r}, draw_method='refit', backend={{!r}}"
        call = f"from jobs import Job; {job!r}.call({options})()"
        times = {name: python(call.format(name), 1) for name in ("numpy", "jax")}
        picked = chosen_backend(job, smoothing)
        ratio = times[picked] / min(times.values())
        name = f"n = {job.n:,}, {job.draws or 'no'} draws{', exact' * (smoothing == 0)}"
        print_row(name, *(f"{each:.1f}" for each in times.values()), picked, f"{ratio:.2f}")


def chosen_backend(job, smoothing):
    sample = prepare_sample(*job.data(), lags=1)
    settings = Settings("kernel", 2, smoothing=smoothing, draw_method="refit")
    size = surface_job(sample, settings, 19, 19, job.draws)
    return Placement.of("auto", None, False).engine(size).name


def statsmodels_seconds(job):
    """Time 20 resampled fits in each of 9 cells on one core, and scale to the job on all cores."""
    from statsmodels.regression.quantile_regression import QuantReg

    warnings.simplefilter("ignore")  # after the import, which turns its own warnings on
    (y, x), rng, total = job.data(), np.random.default_rng(0), 0
    for tau in (0.15, 0.5, 0.85):
        rows = np.flatnonzero(x <= np.quantile(x, tau))
        for theta in (0.15, 0.5, 0.85):
            for picks in rng.choice(rows, (20, len(rows))):
                model = QuantReg(y[picks], np.column_stack([np.ones(len(picks)), x[picks]]))
                total += seconds(lambda: model.fit(theta))[0]  # noqa: B023
    return total / 180 * job.grid**2 * job.draws / os.cpu_count()


def mqqr_seconds(job):
    """Time 9 cells with 20 draws on one core, and scale to the job on all cores."""
    import mqqr

    grids = dict.fromkeys(("y_quantiles", "x_quantiles"), (0.15, 0.5, 0.85))
    elapsed = seconds(lambda: mqqr.qq_regression(*job.data(), **grids, n_boot=20, verbose=False))[0]
    return elapsed / (9 * 21) * job.grid**2 * job.draws / os.cpu_count()


def others():
    job = HEADLINE[0]
    print_header("peer", "job", "seconds", "qqjax, s", "ratio")

    def report(name, job, peer):
        ours = warm_seconds(job.call(device="cpu"))
        print_row(name, job, f"{peer:.1f}", f"{ours:.3f}", f"{peer / ours:,.0f}×")

    report("conquer", job, float(run(r_command(job, "conquer", job.grid))))
    with warnings.catch_warnings(action="ignore"):
        report("statsmodels (180 fits, scaled)", job, statsmodels_seconds(job))
        report("mqqr (189 fits, scaled)", HEADLINE[1], mqqr_seconds(HEADLINE[1]))


if __name__ == "__main__":
    print(f"{os.cpu_count()} cores, jax {version('jax')}")
    sections = {
        section.__name__: section
        for section in (cold, plain, auto, warm, draws, compiling, hard, others)
    }
    for name in sys.argv[1:] or sections:
        sections[name]()
