import asyncio

import work
from django.conf import settings
from django.core.asgi import get_asgi_application
from django.core.wsgi import get_wsgi_application
from django.http import JsonResponse, StreamingHttpResponse
from django.urls import path, re_path

from agents_sdk import Watchdog, asgi, current_session, wsgi

settings.configure(ROOT_URLCONF=__name__, ALLOWED_HOSTS=["127.0.0.1"])


async def awaits(request):
    try:
        await asyncio.Event().wait()
    finally:
        work.say("cancelled")


urlpatterns = [
    path("health", lambda request: JsonResponse({"id": current_session().id})),
    path("upload", lambda request: JsonResponse({"size": len(request.body)})),
    path("recovers/<name>", lambda request, name: JsonResponse(getattr(work, name)())),
    path("awaits", awaits),
    path("streams/<name>", lambda request, name: StreamingHttpResponse(getattr(work, name)())),
    re_path(r"^api/blocks/(?P<name>[^/.]+)/?$", lambda request, name: work.block()),
]

wd = Watchdog(service="web", abort_grace=20)
options = {"idle": work.IDLE, "exclude": ["/health"], "labels": {"team": "a"}}
options["routes"] = {"/recovers/*": {"recover": 1}}
app = wsgi.WatchdogMiddleware(get_wsgi_application(), wd, **options)
asgi_app = asgi.WatchdogMiddleware(get_asgi_application(), wd, **options)
