from django.core.asgi import get_asgi_application

from agents_app.asgi import limit_bodies

from .tracing import flushing_at_shutdown

application = flushing_at_shutdown(limit_bodies(get_asgi_application()))

from agents_app.workers import embedded  # noqa: E402

embedded.start_unless_brokered()
