import json
import re
import shutil
from pathlib import Path

import pytest
from written_run import HOSTILE, SHOWN, write_full_run

from weightloop.trainer.report.page import write_report
from weightloop.trainer.tracking.text import printable

pytestmark = pytest.mark.browser


@pytest.fixture(scope="module")
def browser():
    api = pytest.importorskip("playwright.sync_api")
    if (chromium := shutil.which("chromium")) is None:
        pytest.skip("chromium is not on PATH")
    with api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture
def visit(browser):
    """Opens a page with every section unfolded, and notes what it fetches and what the browser complains of."""
    context = browser.new_context(offline=True)

    def open_page(path, width=1200):
        page = context.new_page()
        page.fetched, page.complaints = [], []
        page.on("request", lambda request: page.fetched.append(request.url))
        page.on("console", lambda message: page.complaints.append(message.text))
        page.set_viewport_size({"width": width, "height": 800})
        page.goto(Path(path).as_uri())
        page.evaluate("document.querySelectorAll('details').forEach(details => details.open = true)")
        return page

    yield open_page
    context.close()


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return write_report(write_full_run(tmp_path_factory.mktemp("plain")).path).path


@pytest.fixture(scope="module")
def hostile(tmp_path_factory):
    return write_report(write_full_run(tmp_path_factory.mktemp("run") / "<i>&lt;\u202e", HOSTILE).path).path


def numbers(locator):
    return [float(n) for n in re.findall(r"-?\d+\.\d+", locator.inner_text().replace("−", "-"))]


def centre(locator):
    box = locator.bounding_box()
    return box["x"] + box["width"] / 2


def test_the_figures_are_those_of_a_real_run(visit, toy_run, tmp_path):
    page, test = visit(write_report(toy_run.run, tmp_path / "page.html").path), toy_run.test
    assert page.inner_text("h1") == "Training made the agent better"
    figures = [100 * value for value in (test.before, test.after, test.gain, *test.interval)]
    assert numbers(page.locator(".tiles")) == pytest.approx(figures, abs=0.051)
    drawn = page.locator(".after .fill").bounding_box()["width"] / page.locator(".after .track").bounding_box()["width"]
    assert drawn == pytest.approx(test.after, abs=0.002)
    for card, entry in zip(page.locator(".decision").all(), toy_run.checkpoints, strict=True):
        assert card.locator(".sentence").inner_text() == entry.sentence
        for row, probe in zip(card.locator("> .probes tbody tr").all(), entry.evidence.probes, strict=True):
            scale, error = (100, 0.051) if probe.unit == "probability" else (1, 0.00051)
            values = (probe.base, probe.candidate, probe.drop, probe.bound, probe.tolerance)
            assert numbers(row) == pytest.approx([scale * v for v in values if v is not None], abs=error)
            assert row.locator(".badge").inner_text() == probe.status
    rows = [json.loads(line) for line in Path(toy_run.run, "metrics.jsonl").read_text().splitlines()]
    reward = page.locator("figure").first.locator(".series-1 .line").get_attribute("d")
    heights = [1 - float(y) / 100 for y in re.findall(r",([\d.]+)", reward)]
    assert heights == pytest.approx([row["reward"] for row in rows if "reward" in row], abs=0.001)


def test_sources_lineage_and_changes_are_shown(visit, plain):
    page = visit(plain)
    assert [numbers(row)[:3] for row in page.locator(".sources tbody tr").all()] == [[25, 27.5, 2.5], [20, 80, 60]]
    labelled = page.locator(".tree li", has=page.locator(".label")).locator("p:first-child").all_inner_texts()
    assert labelled == ["01-star accepted production", "04-grpo accepted latest", "06-grpo inconclusive candidate"]
    assert "Rolled 04-grpo back to 01-star" in page.locator(".sign-offs tr").last.inner_text()
    assert "01-star is in production, and the test figures here are not for it" in page.inner_text(".lead")
    assert page.locator("#transcripts h3").all_inner_texts() == ["Fixed: 64", "Broken: 3"]
    assert page.locator("#broken .example").first.locator(".badge").all_inner_texts() == ["passed", "failed"]
    assert page.locator(".attempt summary").all_inner_texts() == ["As trained: failed on knowledge, reasoning"]
    assert page.locator("#checkpoint-3 .gain").count() == 0, "its gain was never measured"


def test_a_probe_is_drawn_past_its_tolerance_exactly_when_it_failed(visit, plain):
    seen = set()
    for row in visit(plain).locator(".probes tr:has(.limit)").all():
        is_past = centre(row.locator(".bound, path.point")) > centre(row.locator(".limit"))
        seen.add((row.locator(".badge").inner_text(), is_past))
    assert seen == {("passed", False), ("failed", True)}


def test_hostile_text_is_text_and_nothing_is_fetched(visit, hostile):
    page = visit(hostile)
    assert page.title() == r"<i>&lt;\u202e: Training made the agent better"
    assert page.locator("script, img, i, meta[http-equiv=refresh], [onerror]").count() == 0
    assert printable(text := page.evaluate("document.documentElement.textContent")) == text and "\ufffd" not in text
    places = [".eyebrow", "#checkpoint-1 .sentence", ".attempt summary", ".tree", ".sign-offs td", ".reason", "footer"]
    for place in [*places, ".example summary", ".agent .text", ".tool .text"]:
        assert SHOWN in page.locator(place).first.text_content(), place
    for place in (".sources", ".probes", ".legend", ".tiles"):
        assert "</title></style>" in "".join(page.locator(place).all_text_contents()), place
    assert (page.fetched, page.complaints) == ([Path(hostile).as_uri()], [])


def test_the_policy_would_stop_markup_that_slipped_through(visit, plain, tmp_path):
    (tmp_path / "pixel.svg").write_text('<svg xmlns="http://www.w3.org/2000/svg" width="7" height="7"/>')
    markup = '<script>document.title="ran"</script><img src="pixel.svg"><style>h1 {display: none}</style></main>'
    html = Path(plain).read_text().replace("</main>", markup)

    def effects(html):
        (tmp_path / "page.html").write_text(html)
        page = visit(tmp_path / "page.html")
        return [page.title() == "ran", page.evaluate("document.images[0].naturalWidth") == 7, page.is_hidden("h1")]

    assert effects(html) == [False] * 3
    assert effects(html.replace("Content-Security-Policy", "none")) == [True] * 3


@pytest.mark.parametrize("width", [320, 780])
def test_nothing_runs_off_the_side(visit, plain, hostile, width):
    for path in (plain, hostile):
        assert visit(path, width).evaluate("document.documentElement.scrollWidth") == width


def test_it_follows_the_dark_scheme_but_prints_light_and_unfolded(visit, plain):
    page = visit(plain)
    page.reload()

    def ink(**media):
        page.emulate_media(**media)
        return int(re.findall(r"\d+", page.evaluate("getComputedStyle(document.body).color"))[0])

    def shows_folded_text():
        return page.locator("#checkpoint-3 .sentence").evaluate("sentence => sentence.checkVisibility()")

    assert ink(color_scheme="light") < 60 and ink(color_scheme="dark") > 200 and not shows_folded_text()
    assert ink(color_scheme="dark", media="print") < 60 and shows_folded_text()
