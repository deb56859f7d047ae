from .services import program

_QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


def chromium(playwright):
    path = program("chromium", "/usr/bin/chromium-browser", "/usr/bin/google-chrome")
    return playwright.chromium.launch(executable_path=path, args=_QUIET)
