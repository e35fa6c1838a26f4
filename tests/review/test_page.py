import itertools
import os
import time
from dataclasses import replace

import pytest
from selenium.webdriver import ActionChains

from retailkit.data.dataset import Dataset
from retailkit.demo.products import draw_front
from retailkit.measure import grade_dataset
from retailkit.review import ReviewServer
from tests.labels.frames import COLA, UNKNOWN, write_boxes, write_frames
from tests.match.samples import packshot, save
from tests.samples import wait_for
from tests.split.samples import add_take
from tools.browser import has_browser, open_browser

SHIFT, CONTROL, TAB, END = "\ue008", "\ue009", "\ue004", "\ue010"
ESCAPE, LEFT, RIGHT, DOWN, DELETE = "\ue00c", "\ue012", "\ue014", "\ue015", "\ue017"
MARKUP = "<img src=x onerror=document.title=1>"
UNTIL = """
const [text, selector, done] = arguments, deadline = Date.now() + 20000;
const look = () => {
  const found = document.querySelector(selector)?.textContent ?? "";
  found.includes(text) || Date.now() > deadline ? done(found) : setTimeout(look, 10);
};
look();
"""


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
        assert text in self.browser.execute_async_script(UNTIL, text, selector)

    def press(self, keys, text, selector="#about"):
        self.browser.switch_to.active_element.send_keys(keys)
        self.until(text, selector)

    def click(self, selector, text, where="#status", holding=None):
        wait_for(lambda: self.browser.find_elements("css selector", selector), 20)
        actions, target = ActionChains(self.browser, 0), self.browser.find_element("css selector", selector)
        (actions.key_down(holding).click(target).key_up(holding) if holding else actions.click(target)).perform()
        self.until(text, where)

    def drag(self, start, end, text, where="#totals"):
        """Between points of a frame of 160 by 120."""
        shown = self.browser.find_element("id", "picture").rect
        actions = ActionChains(self.browser, 0)
        pointer, scale = actions.w3c_actions.pointer_action, shown["width"] / 160
        for (x, y), then in (start, pointer.pointer_down), (end, pointer.pointer_up):
            pointer.move_to_location(round(shown["x"] + x * scale), round(shown["y"] + y * scale))
            then()
        actions.perform()
        self.until(text, where)

    def double_click(self, selector):
        """The clicks carry their own times, so a busy machine cannot make two single clicks of them."""
        place, now = self.browser.find_element("css selector", selector).rect, time.time()
        for count, kind in itertools.product((1, 2), ("mousePressed", "mouseReleased")):
            event = {"type": kind, "button": "left", "clickCount": count, "timestamp": now + count / 10}
            self.browser.execute_cdp_cmd("Input.dispatchMouseEvent", event | {"x": place["x"] + 9, "y": place["y"] + 9})

    def places(self):
        script = "return [...document.querySelectorAll('header button, aside button, #status')]"
        return self.browser.execute_script(
            f"{script}.map((e) => e.getBoundingClientRect()).map((r) => [r.x, r.bottom])"
        )


def tile(place):
    return f"#sheet [data-place='{place}']"


def button(action):
    return f"button[data-action={action}]"


def test_a_review_by_keyboard(browser, tmp_path):
    add_take(tmp_path / "t", "cola", "a", 4)
    add_take(tmp_path / "t", MARKUP, MARKUP, 1)
    page = Page(browser)
    with ReviewServer(tmp_path / "t") as server:
        browser.get(server.url)
        page.until("1 of 15")
        page.press("n", "1 of 12")
        first = page.text("#about").split("\n")[1]
        page.press("1x3 2", "6 of 12")  # faster than the answers come
        page.press(CONTROL + "z", "5 of 12")
        page.press("ltea\n", "Nothing matches", "#found")
        page.press(TAB + "\n", "6 of 12")
        page.press(END, "12 of 12")
        browser.refresh()
        page.until("1 of 10")
        page.click("#product", "All products", "#choices")
        page.press("img src=x\n", "1 of 3")  # and not one of these letters is a shortcut
        assert all(MARKUP in page.text(part) for part in ("#about", "#product", "#sheet figcaption"))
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


def boxes_in(folder):
    return {s.file: [(box.label, box.corners, box.origin) for box in s.boxes] for s in Dataset.open(folder)}


def test_boxes_are_corrected_by_keyboard(browser, tmp_path):
    frames, page = write_frames(tmp_path / "frames", ["a.jpg", "b.jpg", f"c {MARKUP}.jpg"]), Page(browser)
    write_boxes(frames / "b.jpg", [replace(COLA, confidence=0.5), UNKNOWN])
    save(packshot(draw_front(0)), tmp_path / "catalogue/Arla-Sour-Cream/front.png")
    with ReviewServer(frames, catalogue=tmp_path / "catalogue") as server:
        browser.get(server.url)
        page.until("Box 1 of 2: 20% sure, by the detector")
        assert page.text("#frame") == "1 of 3: b.jpg"
        page.press("l\nxa", "Nothing matches", "#found")  # Enter takes nothing, and the letters are no shortcuts
        page.press(TAB + "\n", "1 of 6 boxes", "#totals")
        page.press("u", "Undone: b.jpg", "#status")
        page.press("l", "Arla", "#choices")
        assert "xa" not in page.text("#choices")
        page.press(ESCAPE + "tarla sour cream\n", "Saved in 3 frames", "#status")
        page.press(SHIFT + RIGHT, "Saved.", "#status")
        browser.refresh()
        page.until("Box 1 of 2: 50% sure")
        page.press(DELETE, "Every box here is checked", "#status")
        page.press(f"b{DOWN}\n", "2 of 6 boxes", "#totals")
        page.press(CONTROL + SHIFT + DOWN, "")
        page.press("a" + LEFT + " ", "3 of 6 boxes", "#totals")
        page.press("gimg\n", f"3 of 3: c {MARKUP}", "#frame")
        page.press("x", "rejected. That was the last frame", "#status")
    page.press("x", "Not saved", "#status")
    assert boxes_in(frames) == {
        "a.jpg": [("cola", COLA.corners, "match"), ("Arla-Sour-Cream", UNKNOWN.corners, "review")],
        "b.jpg": [("Arla-Sour-Cream", UNKNOWN.corners, "review"), ("Arla-Sour-Cream", (72, 54, 88, 67), "review")],
    }


def test_boxes_are_corrected_by_mouse_in_a_small_window_and_across_a_restart(browser, tmp_path):
    frames, page = write_frames(tmp_path / "frames", ["a.jpg", "b.jpg", "c.jpg"]), Page(browser)
    window = {"width": 1366, "height": 625, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", window)
    with ReviewServer(frames) as server:
        browser.get(server.url)
        page.until("Box 1 of 2")
        places = page.places()
        page.drag((30, 40), (30, 40), "90% sure", "#about")
        page.drag((30, 40), (35, 50), "Saved", "#status")
        page.click(button("larger"), "", "#scale")
        page.drag((55, 70), (58, 80), "")
        page.click(button("draw"), "")
        page.drag((140, 100), (110, 70), "new box", "#picking")
        page.click("#choices button", "1 of 7 boxes", "#totals")
        page.double_click(button("acceptFrame"))
        page.until("2 of 3: b.jpg", "#frame")
        assert page.places() == places and max(bottom for _, bottom in places) <= 625
    (frames / "b.jpg").rename(frames / "gone.txt")
    with ReviewServer(frames, port=int(server.url.split(":")[2].strip("/"))):
        page.click(button("delete"), "started again")
        page.until("2 of 2: c.jpg", "#frame")
    stored = boxes_in(frames)
    assert [corners for _, corners, _ in stored["a.jpg"]] == [(15, 30, 58, 80), UNKNOWN.corners, (110, 70, 140, 100)]
    assert [origin for boxes in stored.values() for *_, origin in boxes] == [*["review"] * 3, "match", "detector"]
