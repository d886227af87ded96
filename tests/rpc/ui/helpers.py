import re

from playwright.sync_api import expect


def card(page, title):
    return page.get_by_role("region", name=title, exact=True)


def press(page, verb):
    page.get_by_role("main").get_by_role("button", name=verb, exact=True).first.click()


def confirm(page, verb, value=None):
    press(page, verb)
    if value is not None:
        page.locator("dialog input").fill(value)
    page.get_by_role("dialog").get_by_role("button", name=verb).click()


def offer_token(page, secret):
    page.get_by_role("banner").get_by_role("button", name=re.compile("token", re.IGNORECASE)).click()
    page.get_by_label("Secret ID").fill(secret)
    page.keyboard.press("Enter")


def use_token(page, secret):
    offer_token(page, secret)
    expect(page.get_by_role("dialog")).to_have_count(0)


def assert_inert_and_fits_a_phone(page):
    assert page.locator("main :is(img, script, pre b)").count() == 0
    before = page.viewport_size
    page.set_viewport_size({"width": 360, "height": 700})
    beyond = "[...document.querySelectorAll('body *')].filter(e => e.getBoundingClientRect().right > 361)"
    assert page.evaluate(f"{beyond}.map(e => e.outerHTML)") == []
    page.set_viewport_size(before)
