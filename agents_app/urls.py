from django.urls import include, path

from .api import mcp
from .viewer import views

app_name = "agents_app"

urlpatterns = [
    path("api/v1/", include("agents_app.api.urls")),
    path("runs/", views.run_list, name="runs"),
    path("runs/<uuid:pk>/", views.run_page, name="run"),
    path("runs/<uuid:pk>/cancel/", views.cancel, name="cancel"),
    path("runs/<uuid:pk>/resume/", views.resume, name="resume"),
    path("runs/approvals/<uuid:pk>/", views.decide, name="decide"),
    path("mcp", mcp.endpoint, name="mcp"),
    path("mcp/", mcp.endpoint),
    path("healthz", views.health, name="health"),
]
