"""A real JupyterLab on loopback, driven in Chromium."""

import json
import os
import re
import secrets
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import nbformat
from playwright.sync_api import sync_playwright

ROOT = Path(__file__).resolve().parents[2]
# Nothing may leave the machine: no news, no update check, no extension index.
OFFLINE = [
    "--LabApp.news_url=None",
    "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
    "--LabApp.extension_manager=readonly",
]


class Lab:
    def __init__(self, page):
        self.page = page

    def cell(self, number):
        return self.page.locator(".jp-Notebook .jp-Cell").nth(number)

    def command(self, name, **arguments):
        self.page.evaluate("([name, args]) => { jupyterapp.commands.execute(name, args) }", [name, arguments])

    def start(self, number):
        self.cell(number).locator(".cm-content").click()
        self.page.keyboard.press("Control+Enter")

    def run(self, number):
        self.start(number)
        return self.finished(number)

    def finished(self, number):
        self.cell(number).locator(".jp-InputPrompt", has_text=re.compile(r"\d")).wait_for()
        return self.cell(number).locator(".jp-OutputArea")


@contextmanager
def opened(folder, cells, theme="Light", width=1100, height=2400, scale=1):
    """A notebook of these cells, with its kernel ready."""
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell) for cell in cells])
    notebook.metadata.kernelspec = {"name": "python3", "display_name": "Python 3"}
    nbformat.write(notebook, folder / "cells.ipynb")
    settings = folder / ".jupyter/lab/user-settings/@jupyterlab/apputils-extension"
    settings.mkdir(parents=True)
    (settings / "themes.jupyterlab-settings").write_text(json.dumps({"theme": f"JupyterLab {theme}"}))
    (settings / "notification.jupyterlab-settings").write_text(json.dumps({"fetchNews": "false"}))
    with _server(folder) as (address, token), sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": width, "height": height}, device_scale_factor=scale)
        page.set_default_timeout(90_000)
        page.goto(f"{address}lab/tree/cells.ipynb?token={token}")
        page.get_by_text("(ipykernel) | Idle").wait_for()
        lab = Lab(page)
        lab.command("application:toggle-left-area")
        try:
            yield lab
        finally:
            page.screenshot(path=folder / "last.png")
            browser.close()


@contextmanager
def _server(folder):
    token, home = secrets.token_hex(), folder / ".jupyter"
    places = {
        name: str(home) for name in ("JUPYTER_CONFIG_DIR", "JUPYTER_RUNTIME_DIR", "JUPYTER_DATA_DIR", "IPYTHONDIR")
    }
    environment = {**os.environ, **places, "JUPYTER_TOKEN": token, "PYTHONPATH": str(ROOT)}
    environment.pop("MPLBACKEND", None)
    options = ["--no-browser", "--allow-root", "--ip=127.0.0.1", "--port=0", "--expose-app-in-browser", *OFFLINE]
    with (home / "log").open("w") as log:
        server = subprocess.Popen(
            [sys.executable, "-m", "jupyterlab", *options], cwd=folder, env=environment, stderr=log
        )
    try:
        while not (found := [file for file in home.glob("jpserver-*.json") if file.stat().st_size]):
            assert server.poll() is None, (home / "log").read_text()
            time.sleep(0.2)
        yield json.loads(found[0].read_text())["url"], token
    finally:
        server.terminate()
        server.wait()
