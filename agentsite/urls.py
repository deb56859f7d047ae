from django.contrib import admin
from django.contrib.auth.views import LoginView, LogoutView
from django.urls import include, path
from django.views.generic import RedirectView

from .demo.views import shop

urlpatterns = [
    path("", RedirectView.as_view(pattern_name="agents_app:runs")),
    path("admin/", admin.site.urls),
    path("accounts/login/", LoginView.as_view(), name="login"),
    path("accounts/logout/", LogoutView.as_view(), name="logout"),
    path("shop/", shop, name="shop"),
    path("", include("agents_app.urls")),
]
