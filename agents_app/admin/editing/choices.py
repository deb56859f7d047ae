"""Choice inputs that stay small and quick with thousands of choices. Django renders a template for each one."""

from typing import Any
from urllib.parse import urlencode

from django import forms
from django.forms.utils import flatatt
from django.utils.html import format_html, format_html_join

_MOST_TICKED = 300


class QuickSelect(forms.Select):
    def render(self, name: str, value: Any, attrs: Any = None, renderer: Any = None) -> Any:
        chosen = self.format_value(value)
        options = ((key, " selected" if str(key) in chosen else "", label) for key, label in _plain(self.choices))
        return format_html(
            '<select name="{}"{}>{}</select>',
            name,
            flatatt(self.build_attrs(self.attrs, attrs)),
            format_html_join("", '<option value="{}"{}>{}</option>', options),
        )


class Checkboxes(forms.CheckboxSelectMultiple):
    template_name = "agents_app/admin/checklist.html"

    def get_context(self, name: str, value: Any, attrs: Any) -> dict[str, Any]:
        chosen = set(self.format_value(value))
        boxes = [(str(key), label, str(key) in chosen) for key, label in _plain(self.choices)]
        ticked = [(name, key) for key, _, is_ticked in boxes if is_ticked]
        # So many would pass Django's limit on inputs, so they travel as one. admin.js makes them editable again.
        packed = urlencode(ticked) if len(ticked) > _MOST_TICKED else ""
        return {"name": name, "id": (attrs or {}).get("id", ""), "boxes": boxes, "packed": packed}


def _plain(choices: Any) -> list[tuple[str, Any]]:
    return [(str(key), label) for key, label in choices]
