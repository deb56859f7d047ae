from django.shortcuts import render
from django.urls import include, path

# No host is trusted, not even this one, and no text may become HTML unchecked.
NONCE_POLICY = (
    "default-src 'none'; script-src 'nonce-n0nce'; style-src 'nonce-n0nce'; img-src 'self' data:; connect-src 'self'; "
    "require-trusted-types-for 'script'; trusted-types agent-chat"
)


def host(request, look):
    if look == "styled":
        request.csp_nonce = "n0nce"
    response = render(request, "host.html", {"look": look, **request.GET.dict()})
    if look == "styled":
        response["Content-Security-Policy"] = NONCE_POLICY
    return response


urlpatterns = [path("host/<look>/", host), path("", include("agentsite.urls"))]
