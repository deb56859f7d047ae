from django.urls import path
from rest_framework.routers import SimpleRouter

from . import views

router = SimpleRouter()
router.register("runs", views.Runs, basename="api-run")
router.register("agents", views.Agents, basename="api-agent")
router.register("tools", views.Tools, basename="api-tool")
router.register("backends", views.Backends, basename="api-backend")

urlpatterns = [
    *router.urls,
    path("approvals/", views.Approvals.as_view({"get": "list"}), name="api-approval-list"),
    path(
        "approvals/<str:pk>/",
        views.Approvals.as_view({"get": "retrieve", "post": "decide"}),
        name="api-approval-detail",
    ),
]
