"""An account's own key on a cloud where the site has an identity."""

import pytest

from agents_app import runs
from agents_app.core.errors import HookFailed
from tests.support.cloud_server import KEY

from .conftest import every_route


@every_route
def test_the_key_takes_the_place_of_the_sites_identity(cloud, route, agent, settings):
    server, helper = cloud(route), agent(provider="mine", model=None)
    settings.AGENTS = {**settings.AGENTS, "API_KEY_HOOK": lambda account, provider: KEY}
    if route.startswith("vertex"):
        with pytest.raises(HookFailed, match="Vertex takes none"):
            runs.start(helper, "Hi", account="a")
    else:
        assert runs.run(helper, "Hi", account="a").output == "Done."
        assert KEY in str(server.requests[0].headers)
    assert cloud.tokens.requests == []
