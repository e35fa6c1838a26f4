"""Headless Chromium, for the review page. The tests and benchmarks use it too."""

import os
import shutil
from pathlib import Path

from selenium import webdriver

_FLAGS = (
    "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update "
    "disable-sync no-proxy-server window-size=1400,900"
)


def has_browser() -> bool:
    return bool(shutil.which("chromium") and shutil.which("chromedriver"))


def open_browser(profile: Path) -> webdriver.Chrome:
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium") or ""
    for flag in *_FLAGS.split(), f"user-data-dir={profile}", *(["no-sandbox"] if os.geteuid() == 0 else []):
        options.add_argument(f"--{flag}")
    return webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver")))
