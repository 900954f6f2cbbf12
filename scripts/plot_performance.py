"""Draw docs/images/performance.png from the table of warm times in docs/performance.md."""

import re
from pathlib import Path

import plotly.graph_objects as go

import qqjax as qq

DOCS = Path(__file__).parents[1] / "docs"

warm = (DOCS / "performance.md").read_text("utf-8").split("## Warm")[1]
table = re.search(r"(^\|.*\n)+", warm, re.MULTILINE)
rows = [line.strip("| ").split(" | ") for line in table.group().splitlines()[2:]]
figure = go.Figure()
for name, column, colour in (("default smoothing", 3, "#2166ac"), ("exact", 5, "#92c5de")):
    labels = [row[column].split("×")[0].strip("*") for row in rows]
    figure.add_bar(
        name=name,
        y=[row[0] for row in rows],
        x=list(map(float, labels)),
        text=[f"{label}×" for label in labels],
        textposition="outside",
        cliponaxis=False,
        orientation="h",
        marker_color=colour,
    )
figure.update_layout(
    template="simple_white",
    width=820,
    height=400,
    xaxis_title="times faster than quantreg, warm, on the same two cores",
    yaxis_autorange="reversed",
    legend={"orientation": "h", "y": 1.1},
    margin={"t": 40, "r": 40},
)
qq.save_figure(figure, DOCS / "images" / "performance.png", dpi=115)
