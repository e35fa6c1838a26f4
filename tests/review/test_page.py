import os

import pytest

from retailkit.data.dataset import Dataset
from retailkit.demo.products import draw_front
from retailkit.measure import grade_dataset
from retailkit.review import ReviewServer
from tests.match.samples import packshot, save
from tests.samples import wait_for
from tests.split.samples import add_take
from tools.browser import has_browser, open_browser

SHIFT, CONTROL, TAB, END = "\ue008", "\ue009", "\ue004", "\ue010"
MARKUP = "<img src=x onerror=document.title=1>"


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    if not has_browser():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs chromium and chromedriver")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("no_proxy", "127.0.0.1,localhost")
        with open_browser(tmp_path_factory.mktemp("profile")) as started:
            yield started


class Page:
    def __init__(self, browser):
        self.browser = browser

    def text(self, selector):
        return self.browser.execute_script("return document.querySelector(arguments[0])?.textContent ?? ''", selector)

    def until(self, text, selector="#about"):
        wait_for(lambda: text in self.text(selector), 20)

    def press(self, keys, text, selector="#about"):
        self.browser.switch_to.active_element.send_keys(keys)
        self.until(text, selector)

    def click(self, selector, text, where="#status", holding=None):
        from selenium.webdriver import ActionChains

        wait_for(lambda: self.browser.find_elements("css selector", selector), 20)
        actions, target = ActionChains(self.browser, 0), self.browser.find_element("css selector", selector)
        (actions.key_down(holding).click(target).key_up(holding) if holding else actions.click(target)).perform()
        self.until(text, where)


def tile(place):
    return f"#sheet [data-place='{place}']"


def button(action):
    return f"button[data-action={action}]"


def test_a_review_by_keyboard(browser, tmp_path):
    add_take(tmp_path / "t", "cola", "a", 25)
    add_take(tmp_path / "t", MARKUP, MARKUP, 1)
    page = Page(browser)
    with ReviewServer(tmp_path / "t") as server:
        browser.get(server.url)
        page.until("1 of 78")
        page.press("n", "1 of 75")
        first = page.text("#about").split("\n")[1]
        page.press("1x3 2", "6 of 75")  # faster than the answers come
        page.press(CONTROL + "z", "5 of 75")
        page.press("ltea\n", "No product matches", "#choices")
        page.press(TAB + "\n", "6 of 75")
        page.press(END, "75 of 75")
        browser.refresh()
        page.until("1 of 73")
        page.press("n", "1 of 3")
        assert all(MARKUP in page.text(part) for part in ("#about", "#product", "#take", "#sheet figcaption"))
        assert browser.title == "retailkit review"
        page.press("dddd", "No crops here")
        page.press("p", "1 of 1")
    page.press("x", "Not saved", "#status")
    grades = grade_dataset(tmp_path / "t").images
    tests = (lambda g: g.reviewed, lambda g: g.rejected, lambda g: g.label == "tea")
    assert [sum(map(test, grades)) for test in tests] == [3, 1, 1]
    assert [item.difficulty for item in grades if item.file == first] == ["easy"]


def test_a_review_by_mouse_in_two_tabs(browser, tmp_path):
    target, page = add_take(tmp_path / "t", "cola", "a", 60), Page(browser)
    save(packshot(draw_front(0)), tmp_path / "catalogue/Milk 1%2F2 l/front.png")
    with ReviewServer(target, catalogue=tmp_path / "catalogue") as server:
        browser.get(server.url)
        page.click(tile(1), "2 of 180", "#about")
        page.click(tile(4), "4 crops selected", "#selected", holding=SHIFT)
        page.click(tile(2), "3 crops selected", "#selected", holding=CONTROL)
        page.click(button("pick"), "Milk 1/2 l", "#choices")
        page.click("#choices button:has(img)", "Saved 3 crops")
        page.until("Milk 1/2 l", tile(3))
        assert len(Dataset.open(target).filter(label="Milk 1%2F2 l")) == 3
        page.click(button("undo"), "Undone: 3 crops")
        assert Dataset.open(target).classes == ("cola",)
        page.click(button("redo"), "Redone: 3 crops")
        page.click("#large", "of 176×176", "#scale")
        page.click("#zoom [data-close]", "")

        browser.execute_script("document.getElementById('crops').scrollTop = 1e6")
        page.click(tile(179), "180 of 180", "#about")
        assert len(browser.find_elements("css selector", "#sheet figure")) < 90
        first_tab = browser.current_window_handle
        browser.switch_to.new_window()
        browser.get(f"{server.url}?show=unreviewed")
        page.until("1 of 177")
        page.click(button("selectAll"), "177 crops", "#selected")
        page.click(button("hard"), "Saved 177 crops")
        browser.switch_to.window(first_tab)
        page.click(button("medium"), "another tab has changed 1")
        page.until("hard ✓", tile(179))
        page.click(button("recalibrate"), "would move", "#asked")
        assert grade_dataset(target).thresholds == (6, 22)
        page.click("#agree", "Recalibrated")
    assert grade_dataset(target).counts["hard"] == 180
