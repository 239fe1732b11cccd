"""The reports in a real browser, and the tables that `--out` writes."""

import csv
import io
import json
import re
from datetime import datetime

import openpyxl
import pyarrow.parquet
import pytest
from playwright.sync_api import expect
from support.daemons import SETTINGS, traffic
from support.pages import MARKUP, fits_its_width
from support.product import command, iso

FORMULA = '=cmd("calc");+1'
RECORDS = traffic(3000)
CARDS = {96: "4539148803011260", 193: "4916338506011260"}
in_browser = pytest.mark.needs("chromium")


def write(folder, rows, header="id,time,card,merchant,amount,fraud"):
    with (folder / "p.csv").open("w") as file:
        csv.writer(file).writerows([header.split(","), *rows])


def payments():
    """Ids that a spreadsheet would change, a large refund, and cards that end alike."""
    for n, (time, card, amount) in enumerate(RECORDS):
        merchant = [MARKUP, FORMULA, "Café-Nord"][n % 3]
        amount = -486_980.09 if n == 2007 else amount
        yield (
            f"{n:05}",
            iso(time),
            CARDS.get(n, card),
            merchant,
            amount,
            int(n % 97 == 96 or n == 5),
        )


def reported(open_page, folder, *arguments, width=360):
    result = command(*arguments, "--report", "r.html", cwd=folder)
    assert result.returncode == 0, result.stderr
    assert str(folder) not in (folder / "r.html").read_text()
    page = open_page((folder / "r.html").as_uri(), width=width)
    assert (fits_its_width(page), page.locator("img").count()) == (True, 0)
    return result, page


def saved_rows(page):
    with page.expect_download() as download:
        page.click("text=Save as CSV")
    return list(csv.DictReader(io.StringIO(download.value.path().read_text("utf-8-sig"))))


@in_browser
def test_a_replay_begins_with_its_finding_and_has_a_row_for_each_payment(tmp_path, open_page):
    write(tmp_path, payments())
    settings = SETTINGS.replace("abs = true }", "abs = true, log = true }", 1)
    (tmp_path / "c.toml").write_text(
        settings + "radius = 0.05\n[lof]\nneighbors = 10\nmin_score = 1.5"
    )
    result, page = reported(
        open_page, tmp_path, "replay", "p.csv", "-c", "c.toml", "--label", "fraud"
    )
    merchants = {alert["record_id"]: alert["record"]["merchant"] for alert in result.events}
    assert 200 < len(merchants) < len(result.events)
    frauds = {
        record_id for record_id in merchants if int(record_id) % 97 == 96 or record_id == "00005"
    }
    expect(page.locator(".finding p").first).to_contain_text(
        f"{len(merchants):,} of 3,000 payments"
    )
    share, missed = len(frauds) / len(merchants), 31 - len(frauds)
    expect(page.locator(".finding")).to_contain_text(
        f"{share:.0%} are fraud; {missed} of 31 frauds missed"
    )
    expect(page.locator(".finding")).to_contain_text("It covers 2026-03-01")
    expect(page.locator("dl").first).to_contain_text("the last 1,500 records")

    page.fill("#search", "cafe nord")
    count = list(merchants.values()).count("Café-Nord")
    expect(page.locator("#count")).to_contain_text(f"{count:,} found")
    page.fill("#search", "<b>BOLD")
    expect(page.locator(".row").first).to_contain_text(MARKUP)
    page.fill("#search", "02007")
    expect(page.locator(".row .title")).to_have_text("-486,980.09")
    expect(page.locator(".reason").first).to_contain_text("-486,980.09")
    page.fill("#search", "1260")
    alike = page.locator(
        ".row[data-verdict=fraud] [data-slot=entity]", has_text="*"
    ).all_inner_texts()
    assert sorted(alike) == ["************1260 #1", "************1260 #2"]

    rows = {row["record_id"]: row for row in saved_rows(page)}
    assert rows.keys() == merchants.keys()
    assert {key for key, row in rows.items() if row["verdict"] == "fraud"} == frauds
    assert {row["merchant"] for row in rows.values()} == {MARKUP, "'" + FORMULA, "Café-Nord"}
    assert rows["02007"]["amount"] == "-486980.09"


@in_browser
def test_a_late_alert_is_charted_at_its_payments_time_and_all_groups_show(tmp_path, open_page):
    write(tmp_path, payments())
    settings = SETTINGS.partition("[distance]")[0].replace(
        "slide = 250", 'slide = 1000\nby = "merchant"'
    )
    (tmp_path / "c.toml").write_text(
        settings + "[distance]\nmin_neighbors = 5\nradius = 1e9\n[lof]"
    )
    result, page = reported(open_page, tmp_path, "replay", "p.csv", "-c", "c.toml", width=700)
    bars = [text.split(": ") for text in page.locator(".bar title").all_text_contents()]
    starts = sorted({alert["time"][:15].replace("T", " ") for alert in result.events})
    assert ([start[:15] for start, _ in bars], len(starts) > 10) == (starts, True)
    expect(page.locator("section:has(h2:text('Groups')) tbody tr")).to_have_count(3)
    expect(page.locator(".cell.red")).to_have_count(3)
    page.emulate_media(media="print", color_scheme="dark")
    look = (
        "(each) => [getComputedStyle(each).printColorAdjust, getComputedStyle(document.body).color]"
    )
    assert page.locator(".legend i").first.evaluate(look) == ["exact", "rgb(23, 32, 48)"]
    assert fits_its_width(page)


def finding_of(folder, *options):
    assert command("replay", "p.csv", "--report", "r.html", *options, cwd=folder).returncode == 0
    return re.search('class="finding">(.*?)</section>', (folder / "r.html").read_text())[1]


def test_a_report_says_what_went_unchecked_and_what_changed(tmp_path):
    write(tmp_path, list(payments())[:4])
    assert finding_of(tmp_path).startswith("<p>Nothing could be checked: 4 payments")
    rows = [
        [n, iso(time), card, "shop", amount * (100 if n > 1999 else 1), 0]
        for n, (time, card, amount) in enumerate(traffic(5000))
    ]
    write(
        tmp_path,
        [*rows, *([n, iso(0), "c1", "shop", f"ask {n}", 0] for n in range(160)), ["short"]],
    )
    (tmp_path / "c.toml").write_text(SETTINGS)
    finding = finding_of(tmp_path, "-c", "c.toml")
    assert re.search(
        "161 rows could not be read.*160 like p.csv line 5002, where amount .*; 1 like", finding
    )
    assert "The data changed on 2026-03-01: amount" in finding


@in_browser
@pytest.mark.parametrize(
    "asked", [["--radius", 9, "--min-neighbors", 3], ["--top", 3]], ids=["radius", "top"]
)
def test_a_scan_says_why_each_is_odd_and_names_the_oddest_first(tmp_path, open_page, asked):
    rows = [[f"player {n}", n % 9, n % 11, -1 - n % 3, f"{n:05}"] for n in range(300)]
    rows += [["Near", 40, 5, -7, "7"], [MARKUP, 4, 500, -8, "8"], ["Middle", -90, 5, -9, "9"]]
    write(tmp_path, rows, "name,goals,minutes,plus,zip")
    _, page = reported(open_page, tmp_path, "scan", "p.csv", "--columns", "goals,minutes", *asked)
    expect(page.locator(".row .title")).to_have_text([MARKUP, "Middle", "Near"])
    expect(page.locator(".finding")).to_contain_text(
        re.compile("minutes is 500 against the usual (5;|10 among)")
    )
    expect(page.locator("text.name").first).to_have_text(MARKUP[:22])
    expect(page.locator("dl")).to_contain_text("goals, minutes")
    assert [(row["plus"], row["goals"]) for row in saved_rows(page)][1] == ("-9", "-90")


@in_browser
def test_the_budget_of_tune_counts_every_alerted_record(tmp_path, open_page):
    write(tmp_path, payments())
    (tmp_path / "c.toml").write_text(SETTINGS + "[lof]\nneighbors = 10\nmin_score = 1.5")
    tune = "tune", "p.csv", "-c", "c.toml", "--write", "--budget"
    refused = command(*tune, 20, cwd=tmp_path)
    assert (refused.returncode, "alert by [lof] alone" in refused.stderr) == (1, True)
    _, page = reported(open_page, tmp_path, *tune, 500, "--out", "t.csv")
    days = (RECORDS[-1][0] - RECORDS[0][0]) / 86_400
    events = command("replay", "p.csv", "-c", "c.toml", cwd=tmp_path).events
    rate = len({alert["record_id"] for alert in events}) / days
    assert 470 < rate <= 500 < len(events) / days
    expect(page.locator(".finding p").first).to_contain_text(
        f"gives {rate:.1f} alerted payments a day"
    )
    expect(page.locator("polyline.alerts")).to_be_visible()
    assert len(saved_rows(page)) == page.locator("tbody tr").count() >= 20
    assert len((tmp_path / "t.csv").read_text().splitlines()) == len(saved_rows(page)) + 1


def test_out_writes_what_its_suffix_names_with_ids_as_text(tmp_path):
    write(
        tmp_path,
        ([f"{10**18 + 7 if row[0] == '00193' else row[0]}", *row[1:]] for row in payments()),
    )
    for name in ("a.xlsx", "a.PARQUET", "a.jsonl"):
        assert command("replay", "p.csv", "--out", name, cwd=tmp_path).returncode == 0
    events = map(json.loads, (tmp_path / "a.jsonl").read_text().splitlines())
    ids = sorted({alert["record_id"] for alert in events})
    assert {"00096", str(10**18 + 7)} < set(ids)
    assert (
        sorted(pyarrow.parquet.read_table(tmp_path / "a.PARQUET")["record_id"].to_pylist()) == ids
    )
    header, *rows = openpyxl.load_workbook(tmp_path / "a.xlsx").active.iter_rows()
    cells = [{name.value: cell for name, cell in zip(header, row, strict=True)} for row in rows]
    assert sorted(each["record_id"].value for each in cells) == ids
    assert {(each["merchant"].value, each["merchant"].data_type) for each in cells} >= {
        (FORMULA, "s")
    }
    assert min(each["amount"].value for each in cells) == -486_980.09
    assert all(isinstance(each["time"].value, datetime) for each in cells)
    for options, complaint in [
        (["a.xls"], "cannot be written"),
        (["a.csv", "--events", "window"], "only the alerted"),
    ]:
        assert complaint in command("replay", "p.csv", "--out", *options, cwd=tmp_path).stderr
