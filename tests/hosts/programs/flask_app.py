import math
import os

import work
from flask import Flask, Response, request, send_file, stream_with_context

from agents_sdk import Watchdog, current_session
from agents_sdk.wsgi import WatchdogMiddleware

app = Flask(__name__)
app.wsgi_app = WatchdogMiddleware(
    app.wsgi_app,
    Watchdog(service="web", abort_grace=20),
    idle=work.IDLE,
    exclude=["/health"],
    routes={"/polls/<id>": math.inf, "/recovers/*": {"recover": 1}},
    background=3 * work.IDLE,
    labels={"team": "a"},
)


@app.get("/health")
@app.get("/id")
def whose():
    return {"id": current_session().id}


@app.get("/api/blocks/<name>")
def blocks(name):
    work.block()


@app.get("/polls/<id>")
def poll(id):
    work.after_the_response()
    return {}


@app.get("/streams/<name>")
def stream(name):
    chunks, headers = work.stream(name, "gzip" in request.args)
    return Response(stream_with_context(chunks), mimetype=work.EVENTS, headers=headers)


@app.get("/recovers/<name>")
def recovers(name):
    return getattr(work, name)()


@app.get("/file")
def file():
    return send_file(os.environ["FILE"])


@app.post("/upload")
def upload():
    return {"size": len(request.get_data())}


@app.get("/background/<name>")
def background(name):
    response = Response("ok")
    response.call_on_close(getattr(work, name))
    return response
