from bs4 import BeautifulSoup


def as_shown(client, path):
    """What a browser would post from the admin's form at this address, untouched."""
    form = BeautifulSoup(client.get(path).text, "html.parser").select_one("form[id$=_form]")
    data = {}
    for field in form.select("input[name], select[name], textarea[name]"):
        if field.name == "select":
            value = (field.select_one("option[selected]") or field.option)["value"]
        elif field.name == "textarea":
            value = field.text.removeprefix("\n").replace("\n", "\r\n")
        else:
            value = field.get("value", "on" if field["type"] == "checkbox" else "")
        skipped = field.get("type") == "submit" or (field.get("type") == "checkbox" and not field.has_attr("checked"))
        if not skipped and not field.find_parent("template"):
            data.setdefault(field["name"], []).append(value)
    return data


def text_of(response):
    return " ".join(BeautifulSoup(response.text, "html.parser").get_text(" ").split())
