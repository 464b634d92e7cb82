"""Uses the dashboard in Chromium, by keyboard, while a payment is held."""

import json
import shutil
import subprocess
import sys

from playwright.sync_api import expect, sync_playwright

link, proxy, url, markup = sys.argv[1:]
home = link.split("/login")[0]
expect.set_options(timeout=60_000)
# Chromium itself looks nothing up.
OFFLINE = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"


def log_in(page, token):
    page.goto(f"{home}/login")
    page.get_by_label("Your operator token").fill(token)
    page.keyboard.press("Enter")


with sync_playwright() as playwright:
    browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=[OFFLINE])
    page = browser.new_page()
    log_in(page, "agents-own-token")
    expect(page.get_by_role("alert")).to_contain_text("neither")

    page.goto(link)
    expect(page.locator("article.doubt h2")).to_have_text(f"charge charge:{markup}")
    log_in(page, "ada-token-0123456789")
    expect(page.locator(".who")).to_contain_text("ada")
    troubles, fetched = [], []
    page.on("dialog", lambda dialog: troubles.append(dialog.message))
    page.on("pageerror", lambda error: troubles.append(error))
    page.on("console", lambda line: line.type == "error" and troubles.append(line.text))
    page.on("request", lambda request: fetched.append(request.url))

    # The card arrives with no reload, and what was typed meanwhile stays.
    page.get_by_label("Receipt").fill("found-by-hand")
    body = json.dumps({"order": "big", "amount": 999, "memo": markup})
    curl = subprocess.Popen(["curl", "-sS", "--proxy", proxy, url, "-d", body])
    card = page.locator("article.approval")
    expect(card.locator("dd")).to_have_text(["999", "big", markup])
    expect(page.locator("main img")).to_have_count(0)
    expect(page.get_by_label("Receipt")).to_have_value("found-by-hand")
    page.get_by_role("button", name="It occurred").click()
    expect(page.get_by_role("status")).to_contain_text("is now completed")

    card.get_by_label("Note").fill("Enter here approves nothing")
    page.keyboard.press("Enter")
    page.keyboard.press("Tab")
    expect(card.get_by_role("button", name="Approve")).to_be_focused()
    assert curl.poll() is None
    page.keyboard.press("Enter")
    expect(page.get_by_role("status")).to_contain_text("is approved")
    assert curl.wait() == 0
    expect(page.get_by_text("Nothing needs you")).to_be_visible()

    page.set_viewport_size({"width": 360, "height": 700})
    for path in ["/", "/runs", "/runs/bot", "/refusals", "/log", "/actions"]:
        page.goto(home + path)
        assert page.evaluate("() => document.documentElement.scrollWidth") == 360, path
    page.keyboard.press("/")
    expect(page.get_by_role("searchbox")).to_be_focused()
    assert not troubles and all(it.startswith(home) for it in fetched), (troubles, fetched)
