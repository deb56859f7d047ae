"""Two people at the admin's forms."""

from bs4 import BeautifulSoup

from tests.support.forms import as_shown


class _Page:
    """Stands in for a client that has already got the page."""

    def __init__(self, response):
        self.get = lambda path: response


def inputs_of(response):
    """What a browser without scripts would post from the form in this response, untouched."""
    data = as_shown(_Page(response), "")
    for box in BeautifulSoup(response.text, "html.parser").select("input[disabled]"):
        data.pop(box["name"], None)
    return data


def changes_in(response):
    """What the page says that the other person changed, by label."""
    assert response.status_code == 200, "It was saved."
    entries = BeautifulSoup(response.text, "html.parser").select(".stale dl > div")
    return {entry.dt.text: " ".join(each.text for each in entry.select("dd")) for entry in entries}


def errors_in(response):
    """The text of each error, by the field that it is at. An error of the whole form is under ""."""
    assert response.status_code == 200, "It was saved."
    found = BeautifulSoup(response.text, "html.parser").select(".errorlist")
    return {each.get("id", "").removeprefix("id_").removesuffix("_error"): each.text for each in found}
