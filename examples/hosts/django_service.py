"""gunicorn --pythonpath examples/hosts --threads 8 django_service:app"""

import time

from django.conf import settings
from django.core.wsgi import get_wsgi_application
from django.http import HttpResponse
from django.urls import path

from agents_sdk import Watchdog
from agents_sdk.wsgi import WatchdogMiddleware


def sleep(request, seconds):
    time.sleep(seconds)
    return HttpResponse("awake")


settings.configure(ROOT_URLCONF=__name__, ALLOWED_HOSTS=["localhost", "127.0.0.1"])
urlpatterns = [path("sleep/<int:seconds>", sleep)]
app = WatchdogMiddleware(get_wsgi_application(), Watchdog(service="web"), idle=2)
