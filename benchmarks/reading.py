"""Print what `read_table` costs against pandas, in time and memory, each read in a new process.

Run, on Linux: python benchmarks/reading.py [all]. Without "all", the slower files are skipped.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd

ROUNDS = 3
# The kernel's own record of the peak, which unlike ru_maxrss is not inherited from the parent.
CHILD = """
import json, re, sys, time
def peak():
    return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) / 1000
start = time.perf_counter()
import pandas as pd
path = sys.argv[1]
{imports}
loaded, wall, cpu = peak(), time.perf_counter(), time.process_time()
try:
    outcome = str(({call}).shape)
except ValueError:
    outcome = "refused"
now = time.perf_counter()
times = [now - wall, time.process_time() - cpu, now - start]
print(json.dumps([outcome, *times, peak(), peak() - loaded]))
"""
OURS = ("from qqjax import read_table", "read_table(path)")
CSV = ("", "pd.read_csv(path, index_col=0, parse_dates=True)")
EXCEL = ("import openpyxl", "pd.read_excel(path, index_col=0)")
CALAMINE = ("import python_calamine", "pd.read_excel(path, index_col=0, engine='calamine')")


def table(rows: int, columns: int, step: str) -> pd.DataFrame:
    """Return normal numbers with a column of dates, which counts as one of the columns."""
    values = np.random.default_rng(0).normal(size=(rows, columns - 1))
    dates = pd.date_range("2000", periods=rows, freq=step, name="date")
    return pd.DataFrame(values, dates).add_prefix("s")


def write_files(folder: Path) -> dict[str, dict[str, tuple[str, str]]]:
    """Write the files, and return the peers for each."""
    table(500, 5, "D").round(4).to_csv(folder / "500x5.csv")
    table(250, 5000, "D").round(4).to_csv(folder / "250x5000.csv")
    table(10**6, 5, "min").round(4).to_csv(folder / "1000000x5.csv")
    days = table(2500, 4, "B").round(4)
    pd.concat(days.assign(firm=f"F{n}") for n in range(200)).to_csv(folder / "500000x5_panel.csv")
    if sys.argv[1:] != ["all"]:
        return {path.name: {"pandas": CSV} for path in sorted(folder.iterdir())}

    table(10**6, 5, "min").to_csv(folder / "1000000x5_all_digits.csv")
    table(10**5, 5, "h").round(4).to_excel(folder / "100000x5.xlsx")
    table(100, 3, "D").to_excel(folder / "bold_last_cell.xlsx")
    book = openpyxl.load_workbook(folder / "bold_last_cell.xlsx")
    book.active["XFD1048576"].font = openpyxl.styles.Font(bold=True)
    book.save(folder / "bold_last_cell.xlsx")
    commas = table(10_000, 3, "D").round(4).to_csv() + "," * 16_383 + "\n"
    (folder / "line_of_commas.csv").write_text(commas)

    peers = {".csv": {"pandas": CSV}, ".xlsx": {"pandas": EXCEL, "pandas, calamine": CALAMINE}}
    return {path.name: peers[path.suffix] for path in sorted(folder.iterdir())}


def measure(path: Path, imports: str, call: str) -> list:
    command = [sys.executable, "-c", CHILD.format(imports=imports, call=call), str(path)]
    return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)


def main() -> None:
    print("| file | reader | result | read, s | read, CPU s | process, s | peak MB | added MB |")
    print("|---|---|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        for name, peers in write_files(Path(folder)).items():
            readers = {"qqjax": OURS, **peers}
            rounds = [
                [measure(Path(folder, name), *reader) for reader in readers.values()]
                for _ in range(ROUNDS)
            ]
            for reader, runs in zip(readers, zip(*rounds, strict=True), strict=True):
                *times, peak, added = np.median([run[1:] for run in runs], axis=0)
                figures = [*(f"{time:.2f}" for time in times), f"{peak:.0f}", f"{added:.0f}"]
                print("|", " | ".join([name, reader, runs[0][0], *figures]), "|", flush=True)


if __name__ == "__main__":
    main()
