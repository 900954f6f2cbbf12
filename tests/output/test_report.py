from dataclasses import replace

import pytest

import qqjax as qq
from qqjax.models.surface.methods import methods_paragraph
from qqjax.output.report import report_html
from tests.output.made_up import BROWSER, needs_browser, surface, with_a_failed_cell, with_a_sample


@needs_browser
def test_the_report_draws_offline_without_errors_and_names_stay_text(tmp_path):
    from playwright.sync_api import sync_playwright

    y_name, x_name = "</script><!-- <b>", "R&D_% $a$ %{x}"
    path = tmp_path / "report.html"
    qq.qq_report(with_a_failed_cell(y_name=y_name, x_name=x_name), path)
    errors, requests = [], []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=BROWSER).new_page(offline=True)
        page.on("console", lambda line: line.type == "error" and errors.append(line.text))
        page.on("pageerror", lambda error: errors.append(str(error)))
        page.on("request", lambda request: requests.append(request.url))
        page.goto(path.as_uri())
        page.wait_for_selector("body.drawn", timeout=120_000)

        assert page.inner_text("h1").endswith(f"{y_name} on {x_name}")
        assert page.locator(".js-plotly-plot").count() == page.locator("figure").count() == 8
        assert page.text_content("#heatmap .ytitle") == f"Quantile of {y_name} (θ)"
        assert page.locator("#surface canvas").count() > 0

        # The top left cell is the highest θ and the lowest τ: 5/6 − 3/64.
        page.locator("#heatmap .nsewdrag").hover(position={"x": 10, "y": 10}, force=True)
        hover = page.text_content("#heatmap .hovertext")
        assert "Estimate 0.7865" in hover
        assert f"Quantile of {x_name}: 0.125" in hover
    assert errors == []
    assert [url for url in requests if not url.startswith(("data:", "blob:"))] == [path.as_uri()]


def test_the_report_holds_the_tests_the_notes_and_the_methods_but_no_rows_of_data():
    fit = with_a_sample()
    page = report_html(fit)
    for phrase in ("zero in every cell", "may be spurious", "Sim and Zhou", "block_length"):
        assert phrase in page
    assert repr(float(fit.sample.y[0]))[:10] not in page


@pytest.mark.parametrize(
    ("rows", "columns", "figures"), [(1, 1, 3), (1, 4, 4), (4, 1, 4), (2, 2, 7)]
)
def test_a_small_grid_without_draws_gets_the_figures_that_it_can(rows, columns, figures):
    assert report_html(surface(rows, columns, n_boot=0)).count("<figure>") == figures


def test_the_methods_paragraph_describes_this_fit_and_no_other():
    kernel = with_a_sample(lags=2, controls="vix")
    for phrase in ("local quadratic", "0.11", "2 lags of stocks and vix", "40 draws", "smoothed"):
        assert phrase in methods_paragraph(kernel)
    subset = with_a_sample(method="subset", degree=1)
    subset = replace(subset, settings=replace(subset.settings, smoothing=0), draws=subset.draws[:0])
    text = methods_paragraph(subset)
    assert "at or below" in text
    assert "exactly" in text
    assert not any(word in text for word in ("kernel", "bootstrap", "lag", "controls"))


def test_the_settings_are_those_of_the_fit():
    rows = with_a_sample(lags=1, controls="vix").options()
    assert [str(rows[name]) for name in ("lags", "controls", "seed", "n_boot")] == [
        "1",
        "vix",
        "7",
        "40",
    ]
