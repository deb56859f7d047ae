"""A chart that code draws from a workbook, in the chat's widget and on the pages for staff."""

import io

import openpyxl
from playwright.sync_api import expect

from tests.support.saving import block

from .chatting import Widget

AGENT = """
[[agents]]
name = "analyst"
kind = "code"
sandbox = "cpython"
provider = "openai"
model = "analyst"
chat = "public"
"""
DRAW = block(
    "import pandas as pd",
    "sales = pd.read_excel('sales.xlsx')",
    "sales.plot.bar(x='month', title='Sales').figure.savefig('chart.png')",
    "sales.to_csv('sales by month.csv')",
    "final_answer(f'They come to {sales.total.sum()}.')",
)


def workbook():
    book = openpyxl.Workbook()
    for row in (["month", "total"], ["Jan", 3], ["Feb", 5], ["Mar", 4]):
        book.active.append(row)
    book.save(buffer := io.BytesIO())
    return {"name": "sales.xlsx", "mimeType": "application/octet-stream", "buffer": buffer.getvalue()}


def test_a_customer_sends_a_workbook_and_gets_a_chart_that_staff_see_too(bubblewrap, site, llm, page, log_in, inspect):
    site.environment |= llm.environment
    site.set_up()
    site.load(AGENT)
    site.serve("agents_serve")
    llm.script(DRAW)
    widget = Widget(page, f"{site.url}/chat/analyst/")
    page.locator("#picker").set_input_files(workbook())

    widget.say("Chart the sales")
    expect(widget.answers).to_contain_text("They come to 12.", timeout=120_000)
    page.reload()

    expect(widget.log.get_by_role("img", name="chart.png")).to_have_js_property("naturalWidth", 640)
    with page.expect_download() as download:
        widget.log.get_by_role("link", name="sales by month.csv").click()
    assert (download.value.suggested_filename, "Feb,5" in download.value.path().read_text()) == (
        "sales by month.csv",
        True,
    )
    assert widget.findings("saved-files") == []
    log_in(f"{site.url}/runs/")
    page.locator("#runs li a").first.click()
    expect(page.locator(".answer").get_by_role("img", name="chart.png")).to_have_js_property("naturalWidth", 640)
    inspect("saved-files")
