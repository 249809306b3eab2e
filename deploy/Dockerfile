# From the repository's root: docker build --file deploy/Dockerfile --tag session-watchdog:0.1.0 .
# Any base will do that has python3, 3.11 or later, and its venv module.
ARG BASE=python:3.11-slim-bookworm

FROM ${BASE} AS build
COPY . /source
RUN python3 -m venv /opt/session-watchdog \
    && /opt/session-watchdog/bin/pip install --no-cache-dir --disable-pip-version-check \
        --constraint /source/constraints.txt '/source[hiredis,notify]' \
    && /opt/session-watchdog/bin/pip uninstall --yes pip setuptools

FROM ${BASE}
COPY --from=build /opt/session-watchdog /opt/session-watchdog
RUN install -d -m 770 -o 10001 -g 0 /var/lib/session-watchdog
ENV PATH=/opt/session-watchdog/bin:$PATH \
    XDG_STATE_HOME=/var/lib \
    SESSION_WATCHDOG_HTTP=0.0.0.0:7379
# A number, so that Kubernetes can tell that it is not root.
USER 10001:10001
VOLUME /var/lib/session-watchdog
EXPOSE 7379
HEALTHCHECK --interval=15s --timeout=10s --start-period=30s CMD ["python3", "-I", "-c", "import http.client as http, os, sys; daemon = http.HTTPConnection('127.0.0.1:' + os.environ['SESSION_WATCHDOG_HTTP'].rpartition(':')[2]); daemon.request('GET', '/healthz'); reply = daemon.getresponse(); print(reply.read().decode()); sys.exit(reply.status != 200)"]
ENTRYPOINT ["session-watchdog"]
CMD ["serve"]
