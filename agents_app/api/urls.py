from django.urls import path, re_path
from rest_framework.routers import SimpleRouter

from . import approvals, cascades, cases, definitions, openapi, runs, served_calls, trials, usage
from .base import unknown_route

router = SimpleRouter()
router.register("runs", runs.Runs, basename="api-run")
router.register("threads", runs.Threads, basename="api-thread")
router.register("trials", trials.Trials, basename="api-trial")
router.register("case-sets", cases.CaseSets, basename="api-case-set")
router.register("cases", cases.Cases, basename="api-case")
router.register("agents", definitions.Agents, basename="api-agent")
router.register("tools", definitions.Tools, basename="api-tool")
router.register("backends", definitions.Backends, basename="api-backend")
router.register("mcp-calls", served_calls.ServedCalls, basename="api-mcp-call")

urlpatterns = [
    *router.urls,
    path("approvals/", approvals.Approvals.as_view({"get": "list"}), name="api-approval-list"),
    path(
        "approvals/<str:pk>/",
        approvals.Approvals.as_view({"get": "retrieve", "post": "decide"}),
        name="api-approval-detail",
    ),
    *(
        path(f"{kind}s/<slug:name>/{part}/", view.as_view(actions), name=f"api-{kind}-{part}")
        for kind, view in (("agent", cascades.OfAgent), ("backend", cascades.OfBackend))
        for part, actions in (("cascades", {"get": "read"}), ("put-back", {"post": "put_back"}))
    ),
    path("usage/", usage.Usage.as_view({"get": "read"}), name="api-usage"),
    path("schema/", openapi.Schema.as_view({"get": "read"}), name="api-schema"),
    path("docs/", openapi.browser, name="api-docs"),
    path("docs/<str:name>", openapi.asset, name="api-docs-asset"),
    re_path("", unknown_route),
]
