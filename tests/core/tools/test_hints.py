from __future__ import annotations

import re
import subprocess
import sys
import textwrap
from typing import TYPE_CHECKING, Literal

import pytest
from pydantic import BaseModel

from agents_app import ConfigurationError, tool
from tests.support.site import ROOT

if TYPE_CHECKING:
    import datetime as dt
    from decimal import Decimal

    from only_for_the_checker import Order

    from agents_app import ToolContext
    from agents_app import ToolContext as Call

    Prices = list[Decimal]

CHECKED = """
    from functools import partial
    from typing import Any
    from agents_app import Tool, ToolContext, ToolPipeline, tool

    @tool
    def stock(item: str, limit: int = 5) -> int: return 1
    @tool(read_only=True)
    async def status(context: ToolContext, order: int) -> dict[str, Any]: return {}
    @tool
    def late(order: int, context: ToolContext) -> str: return ""
    @tool
    def loose(value: Any, times: int) -> str: return ""

    class Shop:
        def plain(self, item: str) -> int: return 1
        @tool
        def price(self, item: str) -> Any: return 1
        @tool(timeout=5)
        def refund(self, context: ToolContext, order: int) -> int: return 1
        @tool
        def note(self, value: object) -> int: return 1
        @tool
        @classmethod
        def count(cls, item: str) -> int: return 1
        @tool
        @staticmethod
        def size(item: str) -> int: return 1

    tools: list[Tool] = [stock, status, late, Shop().price, tool(len, name="size")]
    ToolPipeline().step(stock)
    stock("mug", limit=2).data
    stock(item="mug", wrap_result=False)
    stock("mug", context=ToolContext())
    status(order=1)
    status(1, context=ToolContext(), wrap_result=False)
    late(1)
    loose(value=1, times=2)
    Shop().price(item="mug")
    Shop().refund(1)
    Shop().note(1)
    Shop.price(Shop(), "mug")
    tool(Shop().price, name="cost")("mug")
    tool(Shop().plain)(item="mug")
    Shop.count("mug"), Shop.size(item="mug")
    tool(partial(max, 1), name="most")(2)
    tool(lambda a, b: a, name="pair")(1, b=2)
    stock(itme=3)  # wrong
    stock(3)  # wrong
    stock()  # wrong
    Shop.count(itme="mug")  # wrong
    status(order="1")  # wrong
    loose(1, tmies=2)  # wrong
    Shop().price(itme="mug")  # wrong
    Shop().refund(order="1")  # wrong
    tool(read_onyl=True)  # wrong
"""


def test_the_context_and_the_result_may_have_types_that_only_the_checker_knows():
    @tool
    def orders(context: ToolContext, call: Call | None, n: int) -> list[Order]:
        return [context is call, n]

    assert (list(orders.inputs), orders.output_type, orders(2)) == (["n"], "array", [True, 2])


def test_a_parameters_type_is_imported_from_under_type_checking():
    @tool
    def total(day: dt.date, prices: Prices) -> Order:
        return f"{day.year}: {sum(prices)!r}"

    assert (total("2026-01-02", ["0.1", "0.2"]), total.output_type) == ("2026: Decimal('0.3')", "any")
    assert "Decimal" not in globals()


def test_a_parameters_type_that_cannot_be_found_is_never_guessed():
    def ship(order: Order): ...

    def pack(box: Box): ...  # noqa: F821

    with pytest.raises(ConfigurationError, match=r'"order" cannot be read: No module named .*outside TYPE_CHECKING'):
        tool(ship)
    with pytest.raises(ConfigurationError, match="\"box\" cannot be read: name 'Box' is not defined"):
        tool(pack)


def test_a_hint_may_name_a_type_of_the_enclosing_function_or_class():
    class Address(BaseModel):
        city: str

    class Post:
        Speed = Literal["fast", "slow"]

        def list(self): ...

        @tool
        def send(self, to: list[Address], speed: Speed):
            return f"{to[0].city} {speed}"

    assert Post().send([{"city": "Oslo"}], "fast") == "Oslo fast"


def test_mypy_checks_the_arguments_of_a_tool(tmp_path):
    (file := tmp_path / "checked.py").write_text(source := textwrap.dedent(CHECKED))
    # Other libraries are left unread, which saves most of the time.
    (config := tmp_path / "mypy.ini").write_text(
        "[mypy]\nfollow_imports = silent\nno_site_packages = True\nignore_missing_imports = True\n"
    )
    command = [sys.executable, "-m", "mypy", "--config-file", config, "--cache-dir", tmp_path / "cache", file]
    said = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout
    lines = source.splitlines()
    refused = {lines[int(number) - 1] for number in re.findall(r"checked\.py:(\d+): error", said)}
    assert refused == {line for line in lines if line.endswith("# wrong")}, said
