from django.core.wsgi import get_wsgi_application

application = get_wsgi_application()

from agents_app.workers import embedded  # noqa: E402

embedded.start_unless_brokered()
