"""The live page, in a real browser."""

import re
import signal
import subprocess

import pytest
from playwright.sync_api import expect
from support.brokers import free_port, is_listening, wait_for
from support.daemons import FILE_SINK, SETTINGS, alerts_in, messages, traffic
from support.firefox import ENTER, firefox
from support.pages import MARKUP, fits_its_width
from support.product import STREAMDET, command

pytestmark = pytest.mark.needs("chromium")
RECORDS = traffic(6000)
LINES = [line + b"\n" for line in messages(RECORDS)]
WITH_LOF = SETTINGS + "[lof]\nneighbors = 10\n"
LABELS = '[labels]\n[[sink]]\ntype = "file"\npath = "labels.jsonl"\nevents = ["label"]\n'
ALIKE = "4539148803011260", "4916338506011260"


def home(daemon):
    return f"http://127.0.0.1:{daemon.port}/"


def fed(daemon, lines, settings=SETTINGS, sinks=FILE_SINK):
    daemon.configure(settings=settings, sinks=sinks)
    daemon.append("a.jsonl", b"".join(lines))
    daemon.start().until_read(len(lines)).until(
        lambda: not daemon.metrics().get("lof_waiting_slides")
    )
    return daemon.until_read(len(lines))


def listed(page):
    return page.locator("#queue .row").evaluate_all("rows => rows.map((row) => row.dataset.id)")


def search(page, text):
    page.keyboard.press("/")
    page.keyboard.type(text)
    with page.expect_navigation():
        page.keyboard.press("Enter")


def test_every_record_is_reached_once_newest_first_and_every_view_has_an_address(daemon, open_page):
    fed(daemon, [line.replace(b"shop", MARKUP.encode()) for line in LINES], WITH_LOF)
    alerts, page = alerts_in(daemon.events()), open_page(home(daemon))
    ids = listed(page)
    while page.locator("a[rel=next]").count():
        with page.expect_navigation():
            page.click("a[rel=next]")
        ids += listed(page)
    assert ids == sorted({alert["record_id"] for alert in alerts}, key=int, reverse=True)
    assert 50 < len(ids) < len(alerts)
    assert listed(open_page(page.url)) == listed(page)

    page.goto(home(daemon))
    for name, value in [("detector", "lof"), ("sort", "score"), ("up", "amount")]:
        with page.expect_navigation():
            page.select_option(f"[name={name}]", value)
    by_lof = sorted((a for a in alerts if a["detector"] == "lof"), key=lambda a: -a["score"])
    sent = open_page(page.url, width=360)
    assert listed(sent)[:5] == [alert["record_id"] for alert in by_lof[:5]]
    expect(sent.locator("#picture .cell.red")).to_be_visible()
    expect(sent.locator("#picture")).not_to_contain_text("versus_card")
    assert fits_its_width(sent)

    page.goto(home(daemon))
    for link in ("#picture g.alert a", "#top a", "#queue .title"):
        page.locator(link).last.click()
        expect(page.locator("#case")).to_contain_text(MARKUP)
        assert page.locator("img, main b:text('bold')").count() == 0
        page.go_back()
    with page.expect_navigation():
        page.locator("#rate .bar").first.click()
    assert 0 < len(listed(page)) == int(page.locator("[data-count=all]").inner_text()) < 20


def test_a_record_says_why_it_alerted_or_passed_beside_its_entitys_payments(daemon, open_page):
    fed(daemon, LINES[:3000], WITH_LOF)
    alerts = alerts_in(daemon.events())
    twice = next(a for a in alerts if sum(b["record_id"] == a["record_id"] for b in alerts) > 1)
    page = open_page(f"{home(daemon)}record?id={twice['record_id']}", width=360)
    summaries = [a["summary"] for a in alerts if a["record_id"] == twice["record_id"]]
    expect(page.locator(".lead")).to_have_text(summaries)
    expect(page.locator("circle.current.alerted")).to_have_count(1)
    assert fits_its_width(page)
    page.click("text=See all")
    own = [
        str(n) for n, record in enumerate(RECORDS[:3000]) if record[1] == twice["record"]["card"]
    ]
    expect(page.locator("circle.payment")).to_have_count(len(own))
    assert (listed(page), fits_its_width(page)) == (own[::-1], True)
    page.locator(".row.quiet .title").first.click()
    expect(page.locator("#passed")).to_contain_text("It is not far from the rest: at least")
    assert page.goto(f"{home(daemon)}record?id=none").status == 404


def test_a_search_is_exact_and_tells_cards_apart_without_putting_them_in_an_address(
    daemon, open_page
):
    cards = {96: "658", 193: "6580", 290: "1658", 387: ALIKE[0], 484: ALIKE[1], 581: ALIKE[0]}
    records = [
        (t, cards.get(n, card), amount) for n, (t, card, amount) in enumerate(RECORDS[:1200])
    ]
    page, asked = open_page(home(fed(daemon, [line + b"\n" for line in messages(records)]))), []
    page.on("request", lambda request: asked.append(request.url))
    search(page, "658")
    assert listed(page) == ["96"]
    page.click("text=a record with that id")
    expect(page.locator("#case")).to_have_attribute("data-id", "658")
    search(page, " ".join(re.findall("....", ALIKE[0])))
    assert listed(page) == ["581", "387"]
    search(page, "1260")
    assert listed(page) == ["581", "484", "387"]
    shown = page.locator(".row .who a + a").all_inner_texts()
    assert shown[0] == shown[2] != shown[1]
    assert ALIKE[0][:12] not in " ".join([*asked, daemon.log(), page.content()])
    search(page, "'; nothing %")
    expect(page.locator("#queue .notice")).to_contain_text("No retained record")


def test_nothing_moves_until_asked(daemon, open_page):
    page = open_page(home(daemon.start().until_ready()))
    expect(page.locator("#pill")).to_contain_text("Warming up (0 of 1,000")
    daemon.append("a.jsonl", b"".join(LINES[:2000]))
    expect(page.locator(".row").first).to_have_attribute("data-id", re.compile("19.."))
    page.keyboard.type("jj")
    page.locator(".reason").nth(1).evaluate("(text) => getSelection().selectAllChildren(text)")
    look = (
        "[document.activeElement.dataset.id, document.activeElement.offsetTop, `${getSelection()}`]"
    )
    before, ids = page.evaluate(look), listed(page)
    daemon.append("a.jsonl", b"".join(LINES[2000:3000]))
    new = len(alerts_in(daemon.until_read(3000).events())) - len(ids)
    expect(page.locator("#new")).to_have_text(f"Show {new} new")
    assert (page.evaluate(look), listed(page)) == (before, ids)
    page.click("#new")
    expect(page.locator(".row")).to_have_count(len(ids) + new)


def test_verdicts_by_key_and_click_are_undone_and_outlive_a_kill(daemon, open_page):
    fed(daemon, LINES[:1200], sinks=FILE_SINK + LABELS)
    page = open_page(home(daemon))
    first, second, third, fourth, *_ = listed(page)
    page.keyboard.type("jfhfu")
    expect(page.locator("#toast")).to_contain_text(f"Undone: {third} is to be reviewed")
    expect(page.locator("[data-count=fraud]")).to_have_text("1")
    page.keyboard.press("Enter")
    expect(page.locator("#case")).to_have_attribute("data-id", third)
    page.click("#case [data-give=honest]")
    expect(page.locator("#case")).to_have_attribute("data-id", fourth)
    page.click("#toast button")
    expect(page.locator("#case")).to_have_attribute("data-id", third)
    daemon.stop(signal.SIGKILL)
    page.keyboard.press("f")
    expect(page.locator("#toast")).to_contain_text(f"on {third} was not saved")
    daemon.start().until_ready()
    for state, ids in [("fraud", [first]), ("honest", [second])]:
        page.goto(f"{home(daemon)}?state={state}")
        assert listed(page) == ids
    daemon.until(lambda: len(daemon.events("labels.jsonl")) == 6)
    assert [(event["record_id"], event["verdict"]) for event in daemon.events("labels.jsonl")] == [
        (first, "fraud"),
        (second, "honest"),
        *((third, verdict) for verdict in ("fraud", "open", "honest", "open")),
    ]


@pytest.mark.needs("firefox-esr")
def test_firefox_gives_verdicts_and_searches(daemon, tmp_path):
    fed(daemon, LINES[:1200], sinks=FILE_SINK + LABELS)
    command("replay", "in/a.jsonl", "--report", "r.html", cwd=daemon.folder)
    with firefox(tmp_path / "profile") as tab:
        tab.open(home(daemon))
        tab.until("document.querySelector('#picture .cell')")
        tab.type("jfhu")
        tab.until("document.querySelector('#toast').textContent.startsWith('Undone')")
        assert [alert["record_id"] for alert in daemon.alerts(state="fraud")] == ["1163"]
        assert daemon.alerts(state="honest") == []
        tab.type(f"/96{ENTER}")
        tab.until("document.querySelector('#case')?.dataset.id == 96")
        tab.open((daemon.folder / "r.html").as_uri())
        tab.until("document.querySelector('#search').focus() ?? true")
        tab.type("1163")
        tab.until("document.querySelector('#count').textContent == '1 found'")


def test_alerts_marks_and_the_chart_follow_the_group(daemon, open_page):
    lines = LINES[:3000]
    lines[::2] = [line.replace(b"shop", MARKUP.encode()) for line in lines[::2]]
    fed(daemon, lines, SETTINGS.replace("[window]", '[window]\nby = "merchant"'))
    own = [a["record_id"] for a in alerts_in(daemon.events()) if a["group"] == MARKUP]
    page = open_page(home(daemon))
    with page.expect_navigation():
        page.select_option("[name=group]", MARKUP)
    assert listed(page) == sorted(own, key=int, reverse=True)
    expect(page.locator("#picture g.alert title")).to_have_text(listed(page))
    bars = page.locator("#rate .bar title").all_text_contents()
    assert sum(int(text.rpartition(" ")[2]) for text in bars) == len(own)


def test_trouble_is_said_at_the_top_of_every_view_with_its_reason(daemon, open_page):
    daemon.configure(sinks=FILE_SINK.replace("out.jsonl", "missing/out.jsonl"), settings=WITH_LOF)
    daemon.append("a.jsonl", b"".join(LINES[:2000]))
    daemon.start().until(
        lambda: daemon.read() == 2000 and not daemon.metrics()["lof_waiting_slides"]
    )
    page = open_page(f"{home(daemon)}entity?id={RECORDS[96][1]}", width=360)
    banner = page.locator("#banner")
    page.keyboard.press("End")
    expect(banner).to_contain_text(re.compile("Sink file-1: .*No such file"))
    expect(banner).to_be_in_viewport()
    bad = [
        line if n % 5 == 4 else line.replace(b"2026", b"never")
        for n, line in enumerate(LINES[2000:3000])
    ]
    daemon.append("a.jsonl", b"".join(bad))
    config = (daemon.folder / "c.toml").read_text()
    (daemon.folder / "c.toml").write_text(config + "tokn = 1")
    daemon.reload()
    expect(banner).to_contain_text(re.compile("80% of the last 1,000 .*is not a time"))
    expect(banner).to_contain_text(re.compile("Config: .*tokn"))
    daemon.process.send_signal(signal.SIGSTOP)
    expect(banner).to_contain_text("does not answer")
    daemon.process.send_signal(signal.SIGCONT)
    daemon.configure(settings=WITH_LOF)
    daemon.reload()
    daemon.append("a.jsonl", b"".join(LINES[3000:4000]))
    expect(page.locator("#pill")).to_have_text("Healthy")
    expect(banner).to_be_empty()
    daemon.stop()
    assert daemon.start().until_ready().get("/")[1].count('<li><a href="record?id=') == 10


def test_red_means_trouble_unless_the_papers_colours_are_chosen(daemon, open_page):
    page = open_page(home(fed(daemon, LINES[:2000], WITH_LOF)))

    def is_red(selector, part):
        colour = page.locator(selector).first.evaluate(f"(each) => getComputedStyle(each).{part}")
        red, _, blue = map(int, re.findall(r"\d+", colour))
        return red > blue

    assert (is_red(".cell.red", "fill"), is_red("g.alert circle", "stroke")) == (False, True)
    assert not re.search(r"\b(cell|judging|lof)", page.inner_text("body"), re.IGNORECASE)
    with page.expect_navigation():
        page.select_option("[name=colours]", "paper")
    assert is_red(".cell.red", "fill")


def test_a_browser_gives_the_token_as_a_password(daemon, open_page):
    daemon.configure(sinks=FILE_SINK + LABELS)
    with (daemon.folder / "c.toml").open("a") as config:
        config.write('token = "sésame"\n')
    daemon.append("a.jsonl", b"".join(LINES[:1200]))
    login = {"username": "anyone", "password": "sésame"}
    page = open_page(home(daemon.start().until_read(1200)), http_credentials=login)
    page.keyboard.type("jf")
    expect(page.locator("#toast")).to_contain_text("is marked as fraud")


def test_the_demo_serves_its_page(open_page):
    port = free_port()
    arguments = [*STREAMDET, "demo", "--serve", "--listen", f"127.0.0.1:{port}"]
    with subprocess.Popen(arguments, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as demo:
        try:
            wait_for(lambda: is_listening(port))
            page = open_page(f"http://127.0.0.1:{port}/")
            expect(page.locator(".row [data-give=fraud]").first).to_be_visible()
            page.close()
        finally:
            demo.terminate()
    assert demo.returncode == 0
