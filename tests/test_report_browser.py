"""Reports in headless Chromium."""

import json
import shutil
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from commands import QUICK, cli, record_of

import runner
from runner.report.page import make_report

_OFFLINE = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)):
        pytest.skip("Chromium is not on PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium, args=_OFFLINE, timeout=0)


@pytest.fixture
def page(browser):
    """A tab that fails the test if its page logs anything, opens a dialog or asks for another file."""
    tab, complaints = browser.new_page(viewport={"width": 1200, "height": 800}, offline=True), []
    tab.set_default_timeout(240_000)

    def note_request(request):
        is_the_page = request.is_navigation_request() and request.url.startswith("file:")
        if not (is_the_page or request.url.startswith("data:")):
            complaints.append(request.url)

    tab.on("request", note_request)
    for event in ("console", "pageerror"):
        tab.on(event, lambda message: complaints.append(str(message)))
    tab.on("dialog", lambda dialog: (complaints.append(dialog.message), dialog.dismiss()))
    yield tab
    tab.close()
    assert not complaints


def visit(page, file):
    """Opens a copy of the page that has no other file beside it. Every picture must have been drawn."""
    page.goto(Path(shutil.copy(file, "alone.html")).absolute().as_uri())
    assert page.evaluate("[...document.images].filter(image => !image.naturalWidth).map(image => image.title)") == []


def visit_report(page, folder):
    make_report(folder).write(folder)
    visit(page, folder / "report.html")


def column(page, key):
    """The text of each visible job's cell."""
    index = page.locator(f"#jobs th[data-key='{key}']").evaluate("heading => heading.cellIndex")
    return page.locator(f"#jobs tbody tr:not([hidden]) td:nth-child({index + 1})").all_text_contents()


def lit(step, letter):
    cells = step.locator(f".lit[data-cell^='{letter}']")
    return cells.evaluate_all("cells => cells.map(cell => cell.dataset.cell.slice(1))")


@pytest.fixture(scope="module")
def textbook(tmp_path_factory):
    return runner.run("textbook", ["timing.repeats=8", "timing.per_layer=true", f"out={tmp_path_factory.mktemp('a')}"])


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    """Its outputs are the slopes, negated. A pool of size 2 does not fit."""
    layers = [{"type": "activation", "fn": "leaky_relu"}, {"type": "pool"}]
    grid = {"set.pool.size": [1, 2], "set.activation.slope": [9, 100, -10], "seed": [0, 1]}
    config = {"input": {"source": [[-1]]}, "layers": layers, "sweep": {"grid": grid}}
    folder = runner.run(config, [*QUICK, f"out={tmp_path_factory.mktemp('b')}"]).dir
    cli("report", folder)
    return folder


def test_pointing_at_an_output_shows_its_window_and_its_sum(page, textbook):
    cli("report", textbook.dir)
    visit(page, textbook.dir / "report.html")
    assert page.locator("nav button").all_text_contents() == [
        "Stack",
        "Step by step",
        "Feature maps",
        "Timing",
        "Reproduce",
    ]
    conv, _, pool = page.locator(".step").all()
    assert conv.locator("[data-working]").all_text_contents() == list("401230424")
    conv.locator("[data-cell='y2-1-0']").hover()
    assert lit(conv, "x") == [f"{row}-{column}-0" for row in (2, 3, 4) for column in (1, 2, 3)]
    expected = "0*1 + 1*0 + 0*1 + 0*0 + 0*1 + 1*0 + 1*1 + 1*0 + 1*1 = 2"
    assert conv.locator(".working").inner_text() == expected.replace("*", "\N{MULTIPLICATION SIGN}")
    conv.locator("[data-cell='y0-2-0']").focus()
    assert (lit(conv, "y"), lit(conv, "x")[0]) == (["0-2-0"], "0-2-0")
    assert pool.locator(".working").inner_text() == "max(4, 0, 2, 3) = 4"


def test_sorting(page, sweep):
    visit(page, sweep / "report.html")
    heading = page.locator("#jobs th[data-key='output_mean'] button")
    heading.click()
    assert column(page, "output_mean") == ["-100", "-100", "-9", "-9", "10", "10", *[""] * 6]
    heading.click()
    assert column(page, "output_mean") == ["10", "10", "-9", "-9", "-100", "-100", *[""] * 6]
    page.locator("#jobs th[data-key='status']").click(click_count=2)
    assert column(page, "status") == ["failed"] * 6 + ["completed"] * 6


def test_filtering(page, sweep):
    visit(page, sweep / "report.html")
    for text, jobs in [
        ("FAILED", range(6, 12)),
        ("slope > 9", [2, 3, 8, 9]),
        ("output_mean<0 seed=1", [1, 3]),
        ("?", []),
    ]:
        page.fill(".filters input", text)
        assert column(page, "job") == list(map(str, jobs))
    page.fill(".filters input", "completed")
    page.select_option("select[data-key='set.activation.slope']", "-10")
    assert column(page, "job") == ["4", "5"]
    assert page.locator(".filters output").inner_text() == "2 of 12 jobs"
    assert "6 failed: layers[1] (pool1): a 2x2 window does not fit" in page.locator("#jobs").inner_text()


HOSTILE = [
    "</script><script>alert(1)</script>",
    '"><img src=x onerror=alert(2)>',
    r"$\nothing{$ & {{ 7*7 }}",
    "_漢\x07",
]


def test_hostile_text_stays_text(page):
    np.savez("data.npz", x=np.random.default_rng(0).random((40, 2, 2, 1)), y=np.arange(40) % 4)
    config = {
        "name": HOSTILE[0],
        "description": HOSTILE[1],
        "input": {"source": "data.npz", "classes": HOSTILE},
        "layers": [{"type": "dense", "units": 4}],
        "train": {"epochs": 2},
        "sweep": {"grid": {"vars.text": HOSTILE[:3]}},
    }
    folder = runner.run(config, QUICK).dir
    for shown, figure in ((folder / "0", "confusion-matrix.svg"), (folder, "learning-curves.svg")):
        visit_report(page, shown)
        assert page.locator("h1").inner_text().startswith(HOSTILE[0])
        assert page.locator(".description").inner_text() == HOSTILE[1]
        assert page.locator("script").count() == 1
        assert page.locator("img:not([src^='data:'])").count() == 0
        assert HOSTILE[2] in ElementTree.parse(shown / "figures" / figure).getroot().itertext()
    assert column(page, "vars.text") == HOSTILE[:3]
    page.select_option("select[data-key='vars.text']", HOSTILE[1])
    assert column(page, "job") == ["1"]


def test_a_notebook_and_its_report_do_not_reach_each_other(page, textbook):
    notebook = "<style>td { display: none }</style><h1>Notes</h1>"
    Path("notebook.html").write_text(f"<meta charset=utf-8>{notebook}{textbook._repr_html_()}", encoding="utf-8")
    visit(page, Path("notebook.html"))
    report = page.frame_locator("iframe")
    report.get_by_role("button", name="Step by step").click()
    report.locator("[data-cell='y1-1-0']").first.hover()
    assert report.locator(".working").first.inner_text().endswith("= 3")
    assert page.evaluate("document.querySelector('iframe').contentDocument") is None
    assert page.locator("h1").evaluate("heading => getComputedStyle(heading).fontSize") == "32px"


def test_a_thousand_jobs_stay_small(page, sweep):
    header, record = json.loads((sweep / "sweep.json").read_text()), record_of(sweep / "00")
    (folder := Path("large")).mkdir()
    (folder / "sweep.json").write_text(json.dumps(header | {"jobs": 1000}))
    (folder / "jobs.jsonl").write_text("{}\n" * 1000)
    for job in range(1000):
        swept = {"vars.a": job // 100, "vars.b": job // 10 % 10, "seed": job % 10}
        timing = record["timing"] | {"median_ms": 1 + job / 7}
        shutil.copytree(sweep / "00", folder / f"{job:03}")
        (folder / f"{job:03}/result.json").write_text(json.dumps(record | {"swept": swept, "timing": timing}))
    visit_report(page, folder)
    assert (folder / "report.html").stat().st_size < 20e6
    page.locator("#jobs th[data-key='median_ms']").click(click_count=2)
    assert column(page, "job") == [str(job) for job in reversed(range(1000))]


def test_pointing_at_a_gradient_shows_its_sum(page):
    visit_report(page, runner.run("backprop", ["+set.pool.kind=avg", *QUICK]).dir)
    _, pool, relu, kernel, conv = page.locator("#backpropagation .step").all()

    def working(step, cell):
        step.locator(f"[data-cell='d{cell}-0']").hover()
        return step.locator(".working").inner_text().replace("\N{MULTIPLICATION SIGN}", "*")

    assert working(pool, "0-1") == "1*0.25 = 0.25"
    assert working(pool, "2-2") == "no output changes with this cell: gradient = 0"
    assert working(relu, "0-1") == "0.25*relu\N{PRIME}(0) = 0.25*0 = 0"
    assert working(conv, "1-1") == "0.25*1 + 0*0 + 0.25*0 + 0.25*1 = 0.5"
    assert lit(conv, "g") == lit(conv, "k") == ["0-0-0", "0-1-0", "1-0-0", "1-1-0"]
    assert working(kernel, "0-0").endswith("= 0.75")
    assert lit(kernel, "x") == [f"{row}-{column}-0" for row in range(3) for column in range(3)]
