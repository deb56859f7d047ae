from collections.abc import Callable

from django.contrib.admin.views.decorators import staff_member_required
from django.http import HttpRequest, HttpResponse

View = Callable[[HttpRequest], HttpResponse]


def staff_only(get_response: View) -> View:
    """Keep customers out of the app's pages and API, where a run's owner can read its instructions and results."""
    guarded = staff_member_required(get_response)
    return lambda request: (guarded if request.path_info.startswith("/ai/") else get_response)(request)
