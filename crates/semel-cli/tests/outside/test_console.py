"""The console in Chromium. With SCREENSHOTS set to a folder, each page is saved there."""

import os
import re
import shutil

import pytest
from conftest import TOKEN, until
from playwright.sync_api import expect, sync_playwright

HOSTILE = '<img src=x onerror="document.title=1"><script>alert(1)</script>\u202e'
expect.set_options(timeout=30_000)


@pytest.fixture(scope="session")
def browser():
    flags = [
        "--disable-background-networking",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    ]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)


@pytest.fixture
def page(browser, semel):
    semel.serve()
    page, faults = browser.new_page(viewport={"width": 1280, "height": 860}), []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda said: "Policy" in said.text and faults.append(said.text))
    page.on("request", lambda sent: sent.url.startswith(semel.url) or faults.append(sent.url))
    page.goto(f"{semel.url}/#token={TOKEN}")
    expect(page.get_by_role("heading", name="Overview")).to_be_visible()
    yield page
    page.close()
    assert faults == []


def look(page, name):
    """Checks that the page fits a phone, and saves it in both themes."""
    for width, scheme in [(375, "dark"), (1280, "dark"), (1280, "light")]:
        page.set_viewport_size({"width": width, "height": 860})
        page.emulate_media(color_scheme=scheme)
        assert page.evaluate("() => document.documentElement.scrollWidth") <= width
        shade = page.evaluate("() => getComputedStyle(document.body).backgroundColor")
        assert (int(re.findall(r"\d+", shade)[0]) < 128) == (scheme == "dark")
        if folder := os.environ.get("SCREENSHOTS"):
            page.screenshot(path=f"{folder}/{name}-{width}-{scheme}.png")


def test_the_overview_is_live(page, semel):
    assert TOKEN not in page.url
    expect(page.get_by_text("No events yet")).to_be_visible()
    for number in range(12):
        semel.complete(key=f"c{number}", note="hello")
    semel.send(key="x", do="fail")
    expect(page.locator("#count-Completed b")).to_have_text("12")
    expect(page.locator("#count-Failed b")).to_have_text("1")
    expect(page.get_by_role("img", name=re.compile(r"Tokens: .* at most (?!1.s)"))).to_be_visible()
    assert page.locator(".chart").count() == 5
    look(page, "overview")


def test_an_approval_is_read_exactly_and_decided_by_keyboard(page, semel):
    first = semel.send(key="c1", do="refund", cents=12345678901234567890123, note=HOSTILE)
    until(lambda: semel.call("/v1/approvals")["items"])
    semel.send(key="c2", do="refund", cents=500, note="cracked")
    page.keyboard.press("2")
    cards = page.get_by_role("article")
    expect(cards).to_have_count(2)
    expect(cards.first).to_contain_text('"cents": 12345678901234567890123')
    expect(cards.first).to_contain_text("<script>alert(1)</script>\\u202e")
    expect(cards.first).to_contain_text(re.compile("Deadline in (1 d|2[34] h)"))
    assert page.locator("main img, main script").count() == 0
    look(page, "inbox")

    place = cards.last.bounding_box()
    while page.evaluate("() => document.activeElement.textContent") != "Approve":
        page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(cards.first).to_contain_text("approved")
    page.keyboard.press("Enter")
    until(lambda: semel.call("/v1/status")["completed"] == 1)
    assert cards.last.bounding_box() == place
    assert semel.call("/v1/status")["approvals"] == 1

    page.goto(f"{semel.url}/#/activation?id={first}")
    for words in ["Decided by admin", "Effect refund done", "paid ·", "Refunded."]:
        expect(page.locator(".steps")).to_contain_text(words)
    look(page, "timeline")


def test_a_blocked_key_says_why_and_is_freed(page, semel):
    semel.complete(key="..", note="remember me")
    semel.send(key="..", do="notify")
    semel.send(key="..", note="behind")
    page.goto(f"{semel.url}/#/key?key=..")
    expect(
        page.get_by_text("a person to settle an effect in doubt. Queued behind it: 1")
    ).to_be_visible()
    page.get_by_text("semel.pydantic/history").click()
    expect(page.get_by_text("Noted: remember me")).to_be_visible()
    look(page, "key")
    page.get_by_role("button", name="It happened").click()
    expect(page.get_by_text("Idle.")).to_be_visible()


def test_activations_are_searched_retried_and_cancelled(page, semel):
    semel.send(key="bad", do="fail", note="needle")
    for number in range(55):
        semel.send(key=number, note="hay")
    page.keyboard.press("3")
    expect(page.locator("tbody tr")).to_have_count(50)
    look(page, "activations")
    page.get_by_role("button", name="Older").click()
    expect(page.locator("tbody tr")).to_have_count(56)
    page.keyboard.press("/")
    page.keyboard.type("needle\n")
    expect(page.locator("tbody tr")).to_have_count(1)
    page.locator("tbody a").first.click()
    page.get_by_role("button", name="Retry", exact=True).click()
    expect(page.get_by_text("Failed: model")).to_have_count(2)
    page.get_by_role("button", name="Cancel").click()
    page.get_by_role("button", name="Cancel it").click()
    expect(page.locator(".pill", has_text="cancelled")).to_be_visible()


def test_text_streams_and_outlives_a_cancel(page, semel):
    activation = semel.send("writer", key="k")
    page.goto(f"{semel.url}/#/activation?id={activation}")
    expect(page.locator(".provisional")).to_contain_text("word word")
    semel.run("cancel", activation)
    expect(page.locator(".steps li", has_text="not a reply")).to_contain_text("word word")
    expect(page.locator(".provisional")).to_have_count(0)


def test_a_lineage_is_drawn_with_each_verdict(page, semel):
    first = semel.complete(key="a", note="one")["context"]["ctx_id"]
    semel.complete(key="a", note="two")
    child = semel.complete(key="b", about=first)["context"]["ctx_id"]
    semel.run("acdp", "retract", child)
    page.get_by_role("link", name="Contexts").click()
    page.get_by_role("link", name="refunds: a").click()
    expect(page.locator(".node")).to_have_count(2)
    page.goto(f"{semel.url}/#/lineage?agent=refunds&id={first}")
    expect(page.locator(".node .pill")).to_have_text(["verified", "verified", "retracted"])
    expect(page.get_by_text("proven at entry 0")).to_be_visible()
    look(page, "lineage")


def test_a_token_sees_only_what_its_roles_allow(page, semel):
    semel.send(key="c1", do="refund", cents=1, note="")
    page.get_by_role("button", name="Sign out").click()
    page.get_by_label("Token").fill("wrong")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("not accepted")
    page.get_by_label("Token").fill(semel.run("token", "add", "desk", "--role", "approve"))
    page.keyboard.press("Enter")
    expect(page.get_by_role("button", name="Approve")).to_be_visible()
    expect(page.locator("nav a")).to_have_count(1)
    semel.run("token", "revoke", "desk")
    expect(page.get_by_role("alert")).to_contain_text("no longer accepted")
