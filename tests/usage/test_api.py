import pytest

from agents_app.models import LedgerLine

URL = "/api/v1/usage/"


@pytest.fixture
def three_days(transactional_db, settings):
    settings.TIME_ZONE = "Europe/Berlin"
    for day in (1, 2, 3):
        LedgerLine.objects.create(day=f"2025-03-0{day}", agent=f"agent{day}", model="a:b", runs=1, cost="0.1")


def test_a_row_has_the_documented_keys(admin_client, three_days):
    row = {"key": None, "runs": 3, "failed": 0, "input_tokens": 0, "output_tokens": 0, "cost": 0.3}
    assert admin_client.get(URL, {"by": "account"}).json() == {"results": [row]}


@pytest.mark.parametrize(
    ("query", "days"),
    [
        ({"since": "", "until": ""}, "123"),
        ({"since": "2025-03-02", "until": "2025-03-02"}, "2"),
        ({"until": "2025-03-02"}, "12"),
        ({"since": "0001-01-01", "until": "9999-12-31"}, "123"),
        ({"since": "2025-03-01T23:30:00Z"}, "23"),
        ({"since": "2025-03-01T23:30:00"}, "123"),
        ({"until": "2025-03-02T00:00:01+01:00"}, "12"),
        ({"until": "2025-03-02T00:00:00+01:00"}, "1"),
        ({"since": "2030-01-01"}, ""),
        ({"agent": "agent3"}, "3"),
    ],
)
def test_a_period_is_whole_days_of_the_site(usage, three_days, query, days):
    assert list(usage("day", **query)) == [f"2025-03-0{day}" for day in days]


@pytest.mark.parametrize(
    ("query", "said"),
    [
        ({"by": "colour"}, 'by: "colour" is not a valid choice'),
        ({"since": "yesterday"}, "since: Give a date such as"),
        ({"until": "2025-02-30"}, "until: Give a date such as"),
        ({"until": "0001-01-01T00:00:00"}, "until: Give a date such as"),
        ({"since": "9999-12-31T23:59:59-12:00"}, "since: Give a date such as"),
        ({"since": "2025-03-02", "until": "2025-03-01"}, "Swap since and until."),
        ({"agent": "a\0"}, "agent: Null characters"),
        ({"sinse": "2025-03-02"}, 'Did you mean "since"?'),
    ],
)
def test_a_bad_query_is_explained(admin_client, query, said):
    response = admin_client.get(URL, query)
    assert response.status_code == 400
    assert said in response.json()["error"]["message"]


def test_others_usage_needs_view_run(client, person, usage, three_days):
    assert client.get(URL).status_code == 401
    for permissions, count in (((), 0), (("view_run",), 3)):
        client.force_login(person(*permissions))
        assert len(usage("agent", client)) == count


def test_the_schema_describes_it(admin_client):
    schema = admin_client.get("/api/v1/schema/", {"format": "json"}).json()
    [route] = [each["get"] for path, each in schema["paths"].items() if path.endswith("/usage/")]
    assert {"by", "since", "until"} <= {each["name"] for each in route["parameters"]}
    required = schema["components"]["schemas"]["UsageRow"]["required"]
    assert set(required) == {"key", "runs", "failed", "input_tokens", "output_tokens", "cost"}
    assert route["responses"]["200"]["content"]["application/json"]["schema"]["$ref"].endswith("/UsageReport")
