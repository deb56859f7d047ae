from django.conf import settings
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import render
from django.views.decorators.http import require_safe


@require_safe
def shop(request: HttpRequest) -> HttpResponse:
    """Show a shop's page with the chat. A site that has not run the demo has no such page."""
    if not (settings.DATA_DIR / "demo" / "shop.sqlite3").exists():
        raise Http404
    return render(request, "demo/shop.html")
