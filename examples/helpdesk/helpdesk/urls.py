from django.contrib import admin
from django.contrib.auth.views import LoginView, LogoutView
from django.urls import include, path

from . import views
from .chat import HelpChat

urlpatterns = [
    path("", views.tickets, name="tickets"),
    path("tickets/<int:pk>/", views.ticket, name="ticket"),
    path("help/<int:pk>/", views.article, name="article"),
    path("erase/", views.erase, name="erase"),
    path("login/", LoginView.as_view(), name="login"),
    path("logout/", LogoutView.as_view(), name="logout"),
    path("admin/", admin.site.urls),
    path("ai/", include("agents_app.urls")),
]
urlpatterns += [
    path("chat/", include(HelpChat.urls("chat"))),
    path("tickets/<int:pk>/chat/", include(HelpChat.urls("ticket-chat"))),
]
