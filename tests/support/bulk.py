"""The two steps of an action on the rows of an admin list."""

from bs4 import BeautifulSoup


def ask(client, listing, action, rows, **more):
    return client.post(listing, {"action": action, "index": 0, "_selected_action": [row.pk for row in rows], **more})


def confirm(client, question):
    form = BeautifulSoup(question.text, "html.parser").select_one("#content form")
    fields = {field["name"]: field["value"] for field in form.select("input[name]")}
    return client.post(form["action"], fields, follow=True)
