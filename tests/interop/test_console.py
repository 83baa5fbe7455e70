"""The console, in Chromium. With `SCREENSHOTS`, each view is also saved in that folder."""

import os
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

import servers
from binaries import fetch

SCREENSHOTS = os.environ.get("SCREENSHOTS")
MARKUP = '<img src="x" onerror="document.title = 1"><b>bold</b>'
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=servers.program("chromium"), args=QUIET)


@pytest.fixture
def visit(browser):
    """`visit(url)` opens that listener's console. It must load nothing from elsewhere, and throw nothing."""
    context, problems = browser.new_context(viewport={"width": 1180, "height": 600}), []

    def open_console(url):
        page = context.new_page()
        page.on("pageerror", problems.append)
        page.on("request", lambda request: request.url.startswith(url) or problems.append(request.url))
        page.on("console", lambda line: "Content Security Policy" in line.text and problems.append(line.text))
        page.goto(f"{url}/ui/")
        return page

    yield open_console
    context.close()
    assert problems == []


def save(page, name):
    if SCREENSHOTS:
        page.screenshot(path=Path(SCREENSHOTS, f"{name}.png"), full_page=True)


def press(page, name):
    page.get_by_role("button", name=name).click()


def look_up(page, key):
    page.get_by_label("Key", exact=True).fill(key)
    press(page, "Look up")


def sign_in(page, token):
    page.get_by_label("Token").fill(token)
    press(page, "Use token")


def test_a_lookup_shows_its_rows_its_time_and_the_ranges_of_each_file(needle, serve, visit, tmp_path):
    key = needle("demo", "--rows", 400_000, "--dir", tmp_path)["key"]
    daemon = serve("--index", tmp_path / "index")
    page = visit(daemon.url)
    page.get_by_label("Rows").fill("6")
    look_up(page, key)
    rows, plan = daemon.rows(key), daemon.get("/v1/explain", key=key, limit=6).json()
    cells = page.locator("#lookup-result td")
    expect(cells).to_have_text(
        [str(value).replace("False", "false").replace("True", "true") for row in rows[:6] for value in row.values()]
    )
    expect(page.locator(".file .track i")).to_have_count(len(plan["reads"]))
    expect(page.get_by_role("heading", name="Time:")).to_be_visible()

    first, bar = plan["reads"][0], page.locator(".file .track").first
    left = bar.locator("i").first.bounding_box()["x"] - bar.bounding_box()["x"]
    assert left == pytest.approx(bar.bounding_box()["width"] * first["offset"] / first["file_size"], abs=2.5)
    save(page, "lookup")

    press(page, "Next")
    expect(page.get_by_text(f"7 to 12 of {len(rows)} rows")).to_be_visible()
    look_up(page, "nobody")
    expect(page.get_by_text("No row has this key.")).to_be_visible()
    page.get_by_role("link", name="Stats").click()
    expect(page.get_by_role("cell", name=daemon.get("/v1/stats").json()["fragment_id"])).to_be_visible()
    expect(page.get_by_role("link", name="SQL")).to_be_hidden()
    save(page, "stats")


def test_values_stay_text_and_keep_every_digit(disk, needle, serve, visit):
    disk.write("data/<b>a.parquet", **{"k": [MARKUP], "7": [2**63 - 1], MARKUP: [[2**53 + 1]], "none": [None]})
    needle("index", "--data", disk.url("data"), "--index", disk.url("index"), "--key-column", "k")
    page = visit(serve("--index", disk.url("index")).url)
    look_up(page, MARKUP)
    expect(page.locator("#lookup-result th")).to_have_text(["k", "7", MARKUP, "none"])
    expect(page.locator("#lookup-result td")).to_have_text([MARKUP, str(2**63 - 1), f"[{2**53 + 1}]", "null"])
    expect(page.get_by_text("<b>a.parquet")).to_be_visible()
    expect(page.locator("img, b")).to_have_count(0)


def test_a_lake_asks_for_its_token_then_runs_sql_and_tails_the_stream(open_lake, visit):
    lake = open_lake("--query-token", "reader", "--ingest-token", "writer")
    page = visit(lake.url["query"])
    expect(page.get_by_role("alert")).to_have_text("This listener needs a token.")
    sign_in(page, "writer")
    expect(page.get_by_role("alert")).to_have_text("The token was refused.")
    for path in ("/ui/stream", "/ui/v1/indexes"):
        assert fetch(lake.url["query"] + path, headers={"Authorization": "Bearer writer"}).status == 401
    sign_in(page, "reader")

    page.get_by_role("link", name="Stream").click()
    press(page, "Start")
    expect(page.get_by_text("Waiting for rows.")).to_be_visible()
    line = {"message": MARKUP, "trace_id": "ab" * 16}
    assert fetch(f"{lake.url['ingest']}/events/_doc", line, {"Authorization": "Bearer writer"}).status == 201
    expect(page.locator("#events tr")).to_contain_text(["<b>bold</b>"])
    save(page, "stream")
    press(page, "Stop")

    page.get_by_role("link", name="SQL").click()
    press(page, "Run")
    expect(page.get_by_role("cell", name=MARKUP, exact=True)).to_be_visible()
    save(page, "sql")
    press(page, "Explain")
    expect(page.locator("pre")).to_contain_text("Exec")
    page.get_by_label("Query").fill("SELECT value FROM generate_series(1, 5000)")
    press(page, "Run")
    expect(page.get_by_text("The first 1,000 rows")).to_be_visible()
    page.get_by_label("Query").fill("SELECT nonsense FROM events")
    press(page, "Run")
    expect(page.get_by_role("alert")).to_contain_text("nonsense")

    page.get_by_role("link", name="Lookup").click()
    look_up(page, "ab" * 16)
    expect(page.locator("#lookup-result td").filter(has_text="bold")).to_have_text(MARKUP)
    expect(page.locator("img, b")).to_have_count(0)
    assert page.evaluate("[localStorage.length, sessionStorage.length, document.cookie]") == [0, 0, ""]
    assert "reader" not in page.url + page.content()
    page.reload()
    expect(page.get_by_label("Token")).to_be_visible()


def test_a_lake_with_no_token_runs_sql_for_its_own_page(open_lake, visit):
    page = visit(open_lake().url["query"])
    page.get_by_role("link", name="SQL").click()
    page.get_by_label("Query").fill("SELECT 6 * 7")
    page.get_by_label("Query").press("Control+Enter")
    expect(page.get_by_role("cell", name="42")).to_be_visible()
