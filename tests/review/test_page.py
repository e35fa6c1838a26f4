import os
import shutil

import pytest

from retailkit.measure import grade_dataset
from retailkit.review import ReviewServer
from tests.samples import wait_for
from tests.split.samples import add_take

MARKUP = "<img src=x onerror=document.title=1>"


@pytest.fixture
def browser(tmp_path, monkeypatch):
    chromium, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (chromium and driver):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs chromium and chromedriver")
    from selenium import webdriver

    monkeypatch.setenv("no_proxy", "127.0.0.1,localhost")
    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    flags = (
        "headless disable-gpu disable-quic no-first-run disable-background-networking "
        "disable-component-update disable-sync"
    )
    for flag in *flags.split(), f"user-data-dir={tmp_path / 'profile'}", *(["no-sandbox"] if os.geteuid() == 0 else []):
        options.add_argument(f"--{flag}")
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as started:
        yield started


def test_a_review_by_keyboard(browser, tmp_path):
    def text(selector):
        return browser.execute_script("return document.querySelector(arguments[0])?.textContent ?? ''", selector)

    def press(keys, until, selector="#about"):
        browser.switch_to.active_element.send_keys(keys)
        wait_for(lambda: until in text(selector), 20)

    add_take(tmp_path / "t", "cola", "a", 25)
    add_take(tmp_path / "t", MARKUP, MARKUP, 1)
    with ReviewServer(tmp_path / "t") as server:
        browser.get(server.url)
        press("", "1 of 78")
        wait_for(lambda: browser.execute_script("return [...document.images].every((image) => image.naturalWidth)"), 20)
        press("n", "1 of 75")
        first = text("#about").split("\n")[1]
        press("1x3 2", "6 of 75")  # faster than the answers come
        press("u", "5 of 75")
        press("l", "")
        press("tea\n", "6 of 75")
        press("\ue00f", "66 of 75")  # Page Down
        press("n", "1 of 3")
        assert MARKUP in text("#about") and MARKUP in text("#product") and MARKUP in text("figcaption")
        assert browser.title == "retailkit review"
        press("dddd", "No crops here")
        press("p", "1 of 1")
    press("x", "Not saved", "#status")
    grades = grade_dataset(tmp_path / "t").images
    assert [
        sum(test(item) for item in grades)
        for test in (lambda g: g.reviewed, lambda g: g.rejected, lambda g: g.label == "tea")
    ] == [3, 1, 1]
    assert [item.difficulty for item in grades if item.file == first] == ["easy"]
