"""Every route that a customer can call."""

from . import protocols
from .widget import api, page

OF_A_CHAT = [page.ROUTE, *api.ROUTES, *protocols.OF_A_CHAT]
OF_OPENAI = protocols.OF_OPENAI
