import datetime
import functools
from typing import Annotated

import pytest
from asgiref.sync import sync_to_async
from pydantic import AfterValidator, BaseModel, Field, SecretStr

from agents_app import ConfigurationError, ToolCallingAgent, ToolContext, ToolError, ToolPipeline, runs, tool
from agents_app.core.tools.tool import TOOLS
from tests.support.runs import calls
from tests.support.wire import Say, use


def offered(made):
    return list(made.input_schema["properties"])


def look(shop: str, item: str, limit: int = 5) -> str:
    """Look on the shelf.

    Args:
        item: What to find.
    """
    return f"{shop} {item} x{limit}"


class Shop:
    def __init__(self, city):
        self.city = city

    @tool(read_only=True)
    def stock(self, context: ToolContext, item: str):
        return f"{self.city} {item}"

    def price(self, item: str):
        return f"{self.city} {item}"

    @tool
    @classmethod
    def outer_class(cls, item: str):
        return f"{cls.__name__} {item}"

    @classmethod
    @tool
    def inner_class(cls, item: str):
        return f"{cls.__name__} {item}"

    @tool
    @staticmethod
    def outer_static(item: str):
        return item

    @staticmethod
    @tool
    def inner_static(item: str):
        return item


class Outlet(Shop):
    pass


def test_a_method_is_bound_to_the_object_that_it_is_read_from():
    oslo, rome = Shop("Oslo").stock, Shop("Rome").stock
    assert (offered(oslo), oslo.read_only) == (["item"], True)
    assert [oslo("mug"), rome("mug"), Shop.stock(Shop("Bonn"), "mug")] == ["Oslo mug", "Rome mug", "Bonn mug"]
    assert tool(Shop("Oslo").price)("mug") == "Oslo mug"
    assert "stock" not in TOOLS


@pytest.mark.parametrize("holder", [Outlet, Outlet("Oslo")], ids=["class", "object"])
def test_class_and_static_methods_work_in_either_order(holder):
    assert [holder.outer_class("mug"), holder.inner_class("mug")] == ["Outlet mug"] * 2
    assert [holder.outer_static("mug"), holder.inner_static("mug")] == ["mug"] * 2


def test_an_agent_keeps_the_methods_of_two_objects_apart(llm, agent):
    llm.script(Say(calls=[("stock", {"item": "mug"}), ("rome", {"item": "mug"})]), "Done.")
    run = runs.run(agent(tools=[Shop("Oslo").stock, tool(Shop("Rome").stock, name="rome")]), "Go")
    assert [call.result for call in calls(run)] == ["Oslo mug", "Rome mug"]


def test_a_copy_with_other_settings_does_not_replace_the_original():
    original = tool(look, requires_approval=True)
    assert tool(original, requires_approval=False).requires_approval is False
    assert (TOOLS.get("look"), original.requires_approval) == (original, True)


def test_an_agents_own_methods_run_on_the_agent_and_can_be_overridden(llm, transactional_db):
    class Clerk(ToolCallingAgent):
        name, provider, model = "clerk", "openai", "clerk"

        def __init__(self):
            super().__init__()
            self.city = "Oslo"

        @tool
        def shelf(self, item: str):
            return [isinstance(self, Clerk), self.city, item]

        @classmethod
        @tool
        def who(cls):
            return cls.name

        @tool
        async def hours(self):
            return "9 to 5"

        tools = [shelf, who, hours]

    class Night(Clerk):
        name = "night"

        async def hours(self):
            return "5 to 9"

    llm.script(use("shelf", item="mug"), use("who"), use("hours"), "Done.")
    assert [call.result for call in calls(runs.run(Night, "Go"))] == [[True, "Oslo", "mug"], "night", "5 to 9"]


def test_a_method_without_an_object_is_refused_with_what_to_write(agent):
    for misuse in (lambda: agent(tools=[Shop.stock]), lambda: ToolPipeline().step(Shop.stock), lambda: Shop.stock("x")):
        with pytest.raises(ConfigurationError, match=r"Write Shop\(\)\.stock"):
            misuse()


def test_an_agent_is_not_saved_with_a_name_that_leads_to_another_object(llm, agent, tmp_path):
    oslo, rome = tool(Shop("Oslo").price), tool(Shop("Rome").price)
    with pytest.raises(ConfigurationError, match="its name does not lead to it"):
        agent(tools=[oslo]).save(tmp_path)
    assert agent(tools=[rome]).save(tmp_path) == tmp_path


@pytest.mark.parametrize(
    "bound",
    [
        functools.partial(look, "Oslo", limit=2),
        functools.partial(functools.partial(look, shop="Oslo"), limit=2),
        functools.update_wrapper(functools.partial(look, "Oslo", limit=2), look),
    ],
)
def test_what_a_partial_binds_is_neither_offered_nor_accepted(bound):
    made = tool(bound)
    assert (made.name, made.description, made.module) == ("look", "Look on the shelf.", __name__)
    assert made.input_schema["properties"] == {"item": {"type": "string", "description": "What to find."}}
    assert made("mug") == "Oslo mug x2"
    with pytest.raises(ToolError, match="'limit' was unexpected"):
        made("mug", limit=9)


def test_an_object_that_can_be_called_is_named_after_its_class():
    class FindOrder:
        """Find an order."""

        async def __call__(self, number: int, /, note: str = "") -> int:
            return number + 1

    made = tool(FindOrder())
    assert (made.name, made.description, made.output_type) == ("find_order", "Find an order.", "integer")
    assert (offered(made), made(number=1)) == (["number", "note"], 2)


def logged(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


@pytest.mark.parametrize("decorate", [logged, functools.cache, sync_to_async])
def test_a_decorator_keeps_the_signature(decorate):
    class Depot:
        @tool
        @decorate
        def count(self, item: str):
            return len(item)

    made = tool(decorate(look))
    assert (made.name, offered(made), made("Oslo", "mug")) == ("look", ["shop", "item", "limit"], "Oslo mug x5")
    assert Depot().count("mug") == 3


@pytest.mark.parametrize(
    ("target", "said"),
    [
        ("shelf", r'@tool\(name="..."\)'),
        (lambda self, item: item, "Define it in a class"),
        (lambda *args, **kwargs: None, "functools.wraps"),
        (functools.partial(look, itme="mug"), 'Did you mean "item"'),
        (functools.cache(lambda: (yield 1)), "Cache the data instead"),
        (functools.partial(Shop.outer_static, item="mug"), "already a tool"),
    ],
)
def test_what_cannot_work_is_refused_with_what_to_write(target, said):
    with pytest.raises(ConfigurationError, match=said):
        tool(target, name="refused")


def test_a_field_as_the_default_gives_the_default_the_limits_and_the_name():
    @tool
    def shelf(
        item: str = Field(description="What to find"),
        limit: Annotated[int, Field(ge=1)] = Field(5, le=10),
        tags: list[str] = Field(default_factory=list),  # noqa: B008
        from_: Annotated[str, Field(alias="from")] = "here",
    ):
        tags.append("seen")
        return [item, limit, tags, from_]

    assert shelf.input_schema["required"] == ["item"]
    assert shelf.input_schema["properties"] == {
        "item": {"type": "string", "description": "What to find"},
        "limit": {"type": "integer", "minimum": 1, "maximum": 10, "default": 5},
        "tags": {"type": "array", "items": {"type": "string"}},
        "from": {"type": "string", "default": "here"},
    }
    assert shelf("mug") == shelf("mug") == ["mug", 5, ["seen"], "here"]
    assert shelf.run({"item": "mug", "from": "there"}, ToolContext())[3] == shelf("mug", from_="there")[3] == "there"
    with pytest.raises(ToolError, match="maximum of 10"):
        shelf("mug", 99)


def test_a_call_from_python_takes_the_types_of_the_signature_unless_data_would_be_lost():
    class Login(BaseModel):
        user: str
        password: SecretStr | None = None

    @tool
    def book(day: datetime.date, login: Login):
        return day, login

    day, login = datetime.date(2026, 1, 2), Login(user="me")
    assert book(day, login=login, wrap_result=False) == (day, login)
    with pytest.raises(ToolError, match="Invalid arguments"):
        book(day, Login(user="me", password="hidden"))


@pytest.mark.parametrize("is_overridden", [False, True])
def test_an_approval_that_is_laid_over_an_agents_own_method_holds(llm, transactional_db, is_overridden):
    class Clerk(ToolCallingAgent):
        name, provider, model = "clerk", "openai", "clerk"

        @tool
        def refund(self):
            return "Refunded."

        tools = [tool(refund, requires_approval=True)]

    class Night(Clerk):
        name = "night"

        @tool
        def refund(self):
            return "Refunded at night."

    llm.script(use("refund"), "Done.")
    run = runs.run(Night if is_overridden else Clerk, "Go")
    assert (run.status, calls(run)[0].attempts) == ("waiting", 0)


def test_a_validator_that_raises_fails_the_call_and_not_the_run(llm, agent):
    @tool
    def greet(name: Annotated[str, AfterValidator(lambda name: {"ada": "Ada"}[name])]):
        return name

    llm.script(use("greet", name="bob"), "Done.")
    run = runs.run(agent(tools=[greet]), "Go")
    assert (run.status, calls(run)[0].error_code) == ("succeeded", "invalid_arguments")


def test_a_subclass_can_tighten_a_method_and_its_override_is_not_taken_for_read_only():
    class Clerk(ToolCallingAgent):
        @tool
        def pay(self, n: int): ...

        tools = [pay]

    class Strict(Clerk):
        pay = tool(Clerk.pay, requires_approval=True)

    class Lenient(Clerk):
        tools = [tool(Clerk.pay, read_only=True, requires_approval={"n": {"minimum": 100}})]

        @tool(requires_approval=True)
        def pay(self, n: int): ...

    assert Strict().toolbox["pay"].requires_approval is True
    assert (Lenient().toolbox["pay"].requires_approval, Lenient().toolbox["pay"].read_only) == (True, False)
