"""The live page and the reports, in a real browser."""

import csv
import http.client
import io
import shutil
import subprocess

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright
from support.brokers import free_port, is_listening, wait_for
from support.daemons import FILE_SINK, SETTINGS, messages, traffic
from support.product import STREAMDET, as_csv, command

from streamdet.web.picture import Measure, draw

MARKUP = "<img src=x onerror=alert(1)></script><b>bold</b>Ü"
FORMULA = '=cmd("calc");+1'
RECORDS = traffic(3000)
expect.set_options(timeout=60_000)


@pytest.fixture
def open_page():
    """Opens pages, and fails the test if one logs an error or asks for anything from elsewhere."""
    faults = []

    def opened(url, width=1280, **options):
        page = browser.new_context(viewport={"width": width, "height": 900}, **options).new_page()
        page.on("console", lambda message: faults.append(message.text))
        page.on("pageerror", faults.append)
        page.on("dialog", faults.append)
        page.on("request", lambda asked: asked.url.startswith(url) or faults.append(asked.url))
        page.goto(url)
        return page

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        yield opened
        browser.close()
    assert faults == []


def fits_its_width(page):
    return page.evaluate("document.documentElement.scrollWidth <= innerWidth")


@pytest.mark.needs("chromium")
def test_the_live_page(daemon, open_page):
    daemon.configure(settings=SETTINGS + "[lof]\nneighbors = 10\n[audit]\n")
    lines = [line.replace(b"shop", MARKUP.encode()) + b"\n" for line in messages(RECORDS)]
    page = open_page(f"http://127.0.0.1:{daemon.start().until_ready().port}/")
    expect(page.locator("#stage")).to_contain_text("warming up (0 of 1,000")
    expect(page.locator("#picture")).to_contain_text("once the warm-up has ended")

    daemon.append("a.jsonl", b"".join(lines[:2000]))
    expect(page.locator("#figures b").first).to_have_text("2,000")
    expect(page.locator("#picture .cell.red")).to_be_visible()
    expect(page.locator("#picture g.outlier circle").first).to_be_visible()
    expect(page.locator("#rate .bar").first).to_be_visible()
    expect(page.locator("#top li")).to_have_count(10)
    expect(page.locator("#health")).to_contain_text("file-1")
    page.select_option("#up", "amount")
    expect(page.locator("#picture")).not_to_contain_text("versus_card")

    page.fill("#search", "1939")
    alert = (
        page.locator("#feed details", has_text="distance")
        .filter(has=page.get_by_text("1939", exact=True))
        .first
    )
    alert.locator("summary").click()
    expect(alert.locator(".why")).to_contain_text(MARKUP)
    page.fill("#search", "")
    daemon.append("a.jsonl", b"".join(lines[2000:]))
    expect(page.locator("#feed")).to_contain_text("2909")
    expect(page.locator("#feed details[open]")).to_have_count(1)
    assert page.locator("#feed img, #feed .why b").count() == 0

    page.fill("#search", "BOLD</b>ü")
    expect(page.locator("#feed details").first).to_be_visible()
    page.fill("#search", "'; nothing %")
    expect(page.locator("#feed")).to_have_text("No retained alert has that text.")
    page.locator("#top button").first.click()
    expect(page.locator("#feed details").first).to_be_visible()
    phone = open_page(page.url, width=360)
    expect(phone.locator("#feed details").first).to_be_visible()
    assert fits_its_width(page)
    assert fits_its_width(phone)


def status_of(daemon, path, method="GET", **headers):
    connection = http.client.HTTPConnection("127.0.0.1", daemon.port)
    try:
        connection.request(method, path, headers=headers)
        return connection.getresponse().status
    finally:
        connection.close()


@pytest.mark.needs("chromium")
def test_who_may_see_the_page(daemon, open_page):
    config = daemon.folder / "c.toml"
    open_to_all = config.read_text().replace("127.0.0.1", "0.0.0.0")
    daemon.start().until_ready()
    for path in ("/", "/parts"):
        for host, status in [
            ("localhost:1", 200),
            ("[::1]", 200),
            ("127.0.0.1.example.com", 403),
            ("", 403),
        ]:
            assert status_of(daemon, path, Host=host) == status
    assert status_of(daemon, "/", "POST") == 405
    daemon.stop()

    config.write_text(config.read_text() + 'token = "sésame"\n')
    daemon.start().until_ready()
    assert [status_of(daemon, path) for path in ("/", "/parts", "/metrics", "/healthz")] == [
        401,
        401,
        200,
        200,
    ]
    assert status_of(daemon, "/parts", Authorization="Bearer wrong") == 401
    assert status_of(daemon, "/parts", Authorization="Bearer sésame".encode()) == 200
    login = {"username": "anyone", "password": "sésame"}
    page = open_page(f"http://127.0.0.1:{daemon.port}/", http_credentials=login)
    expect(page.locator("#stage")).to_contain_text("warming up")

    config.write_text(open_to_all)
    refused = command("run", "-c", config)
    assert refused.returncode == 2
    assert "set http.token" in refused.stderr


@pytest.mark.needs("chromium")
def test_groups_can_be_chosen_and_a_failing_sink_shows(daemon, open_page):
    settings = SETTINGS.replace("[window]", '[window]\nby = "merchant"')
    daemon.configure(sinks=FILE_SINK.replace("out.jsonl", "missing/out.jsonl"), settings=settings)
    lines = messages(RECORDS)
    lines[::5] = [line.replace(b"shop", MARKUP.encode()) for line in lines[::5]]
    daemon.append("a.jsonl", b"\n".join(lines) + b"\n")
    daemon.start().until(lambda: daemon.read() == 3000)
    page = open_page(f"http://127.0.0.1:{daemon.port}/")
    expect(page.locator("#picture .cell.red")).to_be_visible()
    expect(page.locator("#stage")).to_have_text("the sink file-1 is failing")
    page.select_option("#group", MARKUP)
    expect(page.locator("#picture")).to_contain_text("once the warm-up has ended")


@pytest.mark.needs("chromium")
def test_the_demo_serves_its_page(open_page):
    port = free_port()
    arguments = [*STREAMDET, "demo", "--serve", "--listen", f"127.0.0.1:{port}"]
    with subprocess.Popen(arguments, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as demo:
        try:
            wait_for(lambda: is_listening(port))
            page = open_page(f"http://127.0.0.1:{port}/")
            expect(page.locator("#feed")).to_contain_text("within 10m")
            page.close()
        finally:
            demo.terminate()
    assert demo.returncode == 0


def saved_rows(page):
    with page.expect_download() as download:
        page.get_by_role("link").click()
    return list(csv.DictReader(io.StringIO(download.value.path().read_text("utf-8-sig"))))


@pytest.mark.parametrize(
    ("arguments", "shown"),
    [
        (["replay", "--label", "fraud"], ".cell.red"),
        (["scan", "--columns", "amount,fraud", "--radius", 9, "--min-neighbors", 3], ".cell.red"),
        (["scan", "--columns", "amount", "--top", 30, "--scale", "robust"], ".cell.occupied"),
    ],
    ids=["replay", "scan", "top"],
)
@pytest.mark.needs("chromium")
def test_reports_keep_text_as_text(tmp_path, open_page, arguments, shown):
    with (tmp_path / "p.csv").open("w") as file:
        header, *rows = (line.split(",") for line in as_csv(RECORDS).splitlines())
        named = (
            [*r[:3], [MARKUP, FORMULA][n % 2], r[4], int(n % 97 == 96)] for n, r in enumerate(rows)
        )
        csv.writer(file).writerows([[*header, "fraud"], *named])
    result = command(*arguments, tmp_path / "p.csv", "--report", tmp_path / "r.html")
    assert result.returncode == 0, result.stderr
    assert str(tmp_path) not in (tmp_path / "r.html").read_text()
    page = open_page((tmp_path / "r.html").as_uri(), width=360)
    expect(page.locator(shown)).to_be_visible()
    expect(page.locator("#feed [data-item]")).to_have_count(len(result.events))
    assert fits_its_width(page)
    assert page.locator("img").count() == 0
    page.fill("#search", "<b>BOLD")
    marked = sum(event["record"]["merchant"] == MARKUP for event in result.events)
    expect(page.locator("#feed [data-item]:visible")).to_have_count(marked)
    rows = saved_rows(page)
    assert len(rows) == len(result.events) > marked > 0
    assert {row["merchant"] for row in rows} == {MARKUP, "'" + FORMULA}


@pytest.mark.needs("chromium")
def test_the_report_of_tune(tmp_path, open_page):
    (tmp_path / "p.csv").write_text(as_csv(RECORDS))
    command("tune", "p.csv", "--budget", 100, "--report", "r.html", cwd=tmp_path)
    page = open_page((tmp_path / "r.html").as_uri())
    expect(page.locator("polyline.alerts")).to_be_visible()
    expect(page.locator("tr", has_text="chosen")).to_have_count(1)
    assert len(saved_rows(page)) == page.locator("tbody tr").count() >= 20


def test_data_far_from_zero_is_drawn_where_it_is():
    points = np.random.default_rng(0).normal(0, 50, (3000, 2)) + np.array([1.7e9, 0])
    picture = draw([points], [Measure("a"), Measure("b")], 15.0, 5, {"outlier": points[:1]})
    assert picture.totals["red"] > 10
    assert 20 < picture.marks["outlier"][0][0] < 80


@pytest.mark.parametrize("far", [1.0, 1e9, 1.7e308])
def test_a_picture_holds_everything_within_a_bounded_size(far):
    points = np.random.default_rng(0).uniform(0, 100, (100_000, 2))
    points[:2] = [[far, -far], [-far, far]]
    picture = draw(
        [points], [Measure("a", 50.0), Measure("b", 1e-3)], 1.0, 5, {"outlier": points[:2]}
    )
    assert all(0 <= place <= 100 for mark in picture.marks["outlier"] for place in mark)
    assert sum(picture.totals.values()) > 50_000
    assert sum(path.count("M") for path in picture.cells.values()) <= 4900
    assert "nan" not in repr(picture)
    assert all(len(ticks) >= 3 for ticks in picture.ticks)
