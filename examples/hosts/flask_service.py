"""gunicorn --pythonpath examples/hosts --threads 8 flask_service:app"""

import time

from flask import Flask

from agents_sdk import Watchdog
from agents_sdk.wsgi import WatchdogMiddleware

app = Flask(__name__)
app.wsgi_app = WatchdogMiddleware(app.wsgi_app, Watchdog(service="web"), idle=2)


@app.get("/sleep/<int:seconds>")
def sleep(seconds):
    time.sleep(seconds)
    return "awake"
