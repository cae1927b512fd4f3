"""Draw the top of a run's report for the README: python scripts/report_picture.py RUN [PICTURE]

Needs playwright, and chromium on PATH.
"""

import argparse
import shutil
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright

from weightloop.trainer.report.page import write_report

WIDTH = 1120
MOST_BYTES = 200_000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("picture", type=Path, nargs="?", default=Path(__file__).parents[1] / "docs" / "report.png")
    arguments = parser.parse_args()
    if (chromium := shutil.which("chromium")) is None:
        parser.error("chromium is not on PATH.")
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        report = write_report(arguments.run, Path(folder, "report.html"))
        browser = playwright.chromium.launch(executable_path=chromium, args=["--disable-lcd-text"])
        page = browser.new_page(viewport={"width": WIDTH, "height": 800}, color_scheme="light")
        page.goto(Path(report.path).as_uri())
        # One row of curves leaves room for the first decision, unless that makes the file too large.
        page.locator("figure:nth-child(n + 4)").evaluate_all("charts => charts.forEach(chart => chart.remove())")
        for section in ("#decisions", "#curves"):
            last = page.locator(f"{section} .card").first.bounding_box()
            assert last
            height = last["y"] + last["height"] + 10
            picture = page.screenshot(full_page=True, clip={"x": 0, "y": 0, "width": WIDTH, "height": height})
            if len(picture) <= MOST_BYTES:
                break
    if len(picture) > MOST_BYTES:
        parser.error(f"The picture takes {len(picture):,} bytes, and may take {MOST_BYTES:,}.")
    arguments.picture.write_bytes(picture)
    print(f"Wrote {arguments.picture} ({len(picture):,} bytes).")


if __name__ == "__main__":
    main()
