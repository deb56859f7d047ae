from django.urls import include, path, register_converter

from .api import mcp
from .chat.view import site_urls
from .metrics.view import metrics
from .viewer import actions, conversation, feed, pages

app_name = "agents_app"
register_converter(conversation.ThreadConverter, "agents_thread")

urlpatterns = [
    path("api/v1/", include("agents_app.api.urls")),
    path("runs/", actions.list_or_start, name="runs"),
    path("runs/inbox/", pages.inbox, name="inbox"),
    path("runs/threads/<agents_thread:thread>/", conversation.conversation, name="conversation"),
    path("runs/threads/<agents_thread:thread>/updates/", feed.of_conversation, name="conversation-updates"),
    path("runs/<uuid:pk>/", pages.run, name="run"),
    path("runs/<uuid:pk>/updates/", feed.of_run, name="run-updates"),
    path("runs/<uuid:pk>/steps/<int:number>/request/", pages.sent_request, name="request"),
    path("runs/<uuid:pk>/steps/<int:number>/branch/", actions.branch, name="branch"),
    path("runs/<uuid:pk>/reply/", actions.reply, name="reply"),
    path("runs/<uuid:pk>/cancel/", actions.cancel, name="cancel"),
    path("runs/<uuid:pk>/resume/", actions.resume, name="resume"),
    path("runs/<uuid:pk>/feedback/", actions.rate, name="feedback"),
    path("runs/approvals/<uuid:pk>/", actions.decide, name="decide"),
    *site_urls(),
    path("mcp", mcp.endpoint, name="mcp"),
    path("mcp/", mcp.endpoint),
    path("healthz", pages.health, name="health"),
    path("metrics", metrics, name="metrics"),
]
