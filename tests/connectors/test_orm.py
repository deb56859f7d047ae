import pytest
from django.contrib.auth.models import Group, Permission

from agents_app import ConfigurationError, ToolContext, ToolError, runs
from agents_app.models import ToolDefinition
from tests.shop.models import Order
from tests.support.runs import calls
from tests.support.wire import use

ORDERS = {
    "model": "shop.Order",
    "fields": ["item", "total"],
    "filters": ["status", "total__gte", "item__icontains", "placed__lt"],
}


@pytest.fixture
def customer(person):
    user, other = person("view_order"), person()
    for owner, item, status, total in (
        (user, "Pot", "paid", 10),
        (user, "Pan", "open", "20.10"),
        (other, "Jug", "open", 30),
    ):
        Order.objects.create(owner=owner, item=item, status=status, total=total, internal_note="Private")
    return ToolContext(user=user)


def items(rows):
    return [row["item"] for row in rows]


def test_only_the_chosen_fields_are_read_through_the_chosen_filters(declare, customer):
    find = declare({}, **ORDERS)
    assert [list(row) for row in find(context=customer)] == [["item", "total"]] * 3
    assert items(find(status="open", total__gte=20.1, item__icontains="P", context=customer)) == ["Pan"]
    assert find(placed__lt="2000-01-01T00:00:00Z", context=customer) == []
    assert (find(max_rows=1, context=customer)["truncated"], find.tool.read_only) == (True, True)
    for arguments in (
        {"internal_note": "Private"},
        {"status": "odd"},
        {"owner__password__startswith": "m"},
        {"item__icontains": "\0"},
    ):
        with pytest.raises(ToolError, match="Invalid"):
            find(**arguments, context=customer)


def test_it_needs_the_users_view_permission_as_it_is_now(declare, customer, person):
    find = declare({}, **ORDERS)
    find(context=customer)
    customer.user.user_permissions.clear()
    for user in (None, person(), customer.user):
        with pytest.raises(ToolError, match=r"shop\.view_order"):
            find(context=ToolContext(user=user))


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"model": "shop.Ordr"}, 'Did you mean "shop.Order"'),
        ({"fields": ["owner__email"]}, "cannot be a field"),
        ({"fields": []}, 'needs "fields"'),
        ({"filters": ["item__regex"]}, "cannot be a filter"),
        ({"owner_field": "item"}, "must lead to a user"),
        ({"owner_field": "id"}, "must lead to a user"),
        ({"model": "auth.User", "fields": ["password"], "filters": []}, "cannot be a field"),
        ({"model": "authtoken.Token", "fields": ["key"]}, "unknown model"),
        ({"model": "agents_app.Run", "fields": ["task"]}, "unknown model"),
    ],
)
def test_credentials_relations_and_mistakes_are_refused_at_load(declare, changes, said):
    with pytest.raises(ConfigurationError, match=said):
        declare({}, **{**ORDERS, **changes})


def test_a_lookup_made_in_the_admin_shows_an_agent_only_its_users_rows(admin_client, customer, llm, agent):
    form = {"name": "my_orders", "kind": "model", "model": "shop.Order", "on_unknown": "ask", "is_active": "on"}
    offered = admin_client.post("/admin/agents_app/tooldefinition/add/", form).text
    assert "Choose the fields" in offered
    assert 'value="total__gte"' in offered
    admin_client.post("/admin/agents_app/tooldefinition/add/", {**form, **ORDERS, "owner_field": "owner"})
    assert ToolDefinition.objects.get(name="my_orders").fields == ["item", "total"]
    llm.script(use("my_orders"), "Done.")

    run = runs.run(agent(tools=["my_orders"]), "Go", user=customer.user)

    assert calls(run)[0].result == [{"item": "Pot", "total": "10.00"}, {"item": "Pan", "total": "20.10"}]


def test_an_owner_field_may_pass_through_a_relation_that_has_no_column(declare, customer):
    customer.user.user_permissions.add(Permission.objects.get(codename="view_group"))
    customer.user.groups.create(name="mine")
    Group.objects.create(name="theirs")
    for path in ("user", "user__order__owner", "user__pk"):
        assert declare({}, model="auth.Group", fields=["name"], owner_field=path)(context=customer) == [
            {"name": "mine"}
        ]
    with pytest.raises(ConfigurationError, match="must lead to a user"):
        declare({}, model="auth.Group", fields=["name"], owner_field="user__username")


def test_the_user_model_is_owned_through_its_own_key(declare, customer):
    customer.user.user_permissions.add(Permission.objects.get(codename="view_user"))
    find = declare({}, model="auth.User", fields=["username"], owner_field="id")
    assert find(context=customer) == [{"username": customer.user.username}]
