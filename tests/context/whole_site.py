from agentsite.urls import urlpatterns as ours

from .host import urlpatterns as theirs

urlpatterns = [*theirs, *ours]
