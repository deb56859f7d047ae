import json

from playwright.sync_api import expect

from tests.openapi.conftest import api, body
from tests.support.wire import use


def test_from_an_uploaded_file_to_an_agents_first_call(site, llm, loopback, page, log_in, inspect, tmp_path):
    shop = loopback(lambda seen: {"item": "Glass teapot", "path": seen.path})
    number = {"name": "id", "in": "path", "required": True, "schema": {"type": "integer"}}
    paths = {
        "/orders/{id}.json": {"get": {"operationId": "getOrder", "summary": "Read an order.", "parameters": [number]}},
        "/orders": {"post": {"operationId": "placeOrder", "requestBody": body({"type": "object"})}},
        "/stock": {"put": {"operationId": "putStock", "requestBody": body({"type": "object"}, "application/xml")}},
    }
    schemes = {"token": {"type": "http", "scheme": "bearer"}}
    document = api(
        paths, servers=[{"url": shop.url}], security=[{"token": []}], components={"securitySchemes": schemes}
    )
    (file := tmp_path / "shop.json").write_text(json.dumps(document))
    llm.script(use("getOrder", id=42), "It is a teapot.")
    site.environment |= {**llm.environment, "AGENTS_SECRET_SHOP_TOKEN": "the-shops-token"}
    site.set_up()
    site.serve("agents_serve")

    log_in(f"{site.url}/admin/agents_app/tooldefinition/")
    page.get_by_role("link", name="From OpenAPI").click()
    page.get_by_label("OpenAPI file").set_input_files(file)
    page.get_by_role("button", name="Show the operations").click()
    expect(page.get_by_role("checkbox", name="putStock")).to_be_disabled()
    expect(page.locator(".variables")).to_contain_text("AGENTS_SECRET_SHOP_TOKEN")
    page.get_by_label("Filter", exact=True).fill("get order")
    page.get_by_role("button", name="Tick those shown", exact=True).click()
    page.get_by_label("Filter", exact=True).fill("")
    expect(page.get_by_role("status")).to_have_text("1 of 3 ticked")
    inspect("openapi")
    page.get_by_role("button", name="Import").click()
    expect(page.get_by_role("link", name="placeOrder")).to_have_count(0)
    page.get_by_role("link", name="getOrder").first.click()
    inspect("imported-tool")

    page.goto(f"{site.url}/admin/agents_app/agentdefinition/add/")
    page.get_by_label("Name:", exact=True).fill("clerk")
    page.get_by_label("Provider:").select_option("openai")
    page.get_by_role("checkbox", name="getOrder").check()
    page.get_by_role("button", name="Save", exact=True).click()
    expect(page.get_by_text("was added successfully")).to_be_visible()
    page.goto(f"{site.url}/runs/")
    page.get_by_label("Task").fill("What is order 42?")
    page.get_by_role("button", name="Start").click()

    expect(page.locator(".answer").last).to_contain_text("It is a teapot.")
    assert [(seen.path, seen.headers["authorization"]) for seen in shop.requests] == [
        ("/orders/42.json", "Bearer the-shops-token")
    ]
    assert "Glass teapot" in llm.turns[-1].text
