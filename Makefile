# Each target installs what it needs. `make help` lists them.

VENV ?= .venv
WORKERS ?= 4
CONSTRAINTS ?= constraints.txt

FAST := tests/test_structure.py tests/test_manual.py tests/runtime/test_canaries.py tests/sdk/test_session.py \
	tests/sdk/test_verdicts.py tests/sdk/test_snapshot.py tests/abort/test_abort.py \
	tests/abort/test_blocked_threads.py tests/domain tests/daemon/test_incidents.py

HEAVY := tests/integrations tests/faults tests/deployments tests/web tests/supervisor tests/oncall tests/hosts tests/pod
CODING := tests/coding_agents
# Each fills a core by itself. Beside other tests its own mock servers would stall, so it runs alone.
CROWDED := tests/integrations/test_many_sessions.py tests/integrations/examples/test_streaming_chat.py
MORE := tests/more_frameworks

PY := $(VENV)/bin/python
INSTALL := $(PY) -m pip install --quiet --quiet --disable-pip-version-check
PINNED := $(if $(CONSTRAINTS),--constraint $(CONSTRAINTS))
OLD_REDIS_PY := .tools/redis-py-5.0.1/redis/__init__.py
ARQ := .tools/arq/arq/__init__.py
OTEL_THREADING := .tools/opentelemetry/opentelemetry/instrumentation/threading/__init__.py
FRAMEWORKS := .venv-frameworks/.has-frameworks
OLD_FRAMEWORKS := .tools/oldest-frameworks/.has-frameworks
CODING_AGENTS := .tools/coding-agents/.has-agents
MORE_FRAMEWORKS := .venv-more-frameworks/.has-frameworks
OLD_MORE_FRAMEWORKS := .tools/oldest-more-frameworks/.has-frameworks

# Debian and Homebrew put mosquitto in sbin, which is often not on a user's PATH.
export PATH := $(PATH):$(CURDIR)/.tools/bin:/usr/sbin:/usr/local/sbin:/opt/homebrew/sbin
# The tests start thousands of processes, and each would compile the whole source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: help demo test test-fast test-heavy test-more-frameworks test-coding-agents test-containers lint soak bench check-install clean
.NOTPARALLEL:

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  make %-21s %s\n", $$1, $$2 }' Makefile
	@echo
	@echo "  PYTHON=python3.13   the Python that a new virtualenv is made from"
	@echo "  OLDEST=1            test with the oldest frameworks that the docs name"
	@echo "  INSTALLER=conda     where missing programs come from: apt, brew, conda or none"

demo: $(VENV)/.has-runtime ## Stage six hangs on private servers, and see each one caught
	@sh scripts/install-programs.sh redis-server mosquitto
	@$(VENV)/bin/session-watchdog demo

test: $(VENV)/.has-dev $(OLD_REDIS_PY) $(ARQ) $(OTEL_THREADING) $(FRAMEWORKS) $(if $(OLDEST),$(OLD_FRAMEWORKS)) ## All tests but the heavy ones, or some: ARGS="tests/sdk -k shield"
	@sh scripts/install-programs.sh redis-server mosquitto mosquitto_sub mosquitto_pub \
		faketime openssl node initdb chromium \
		$(if $(filter Linux,$(shell uname -s)),systemd-analyze)
	@sh scripts/install-promtool.sh
	@sh scripts/run-tests.sh $(PY) -n $(WORKERS) --dist worksteal \
		--ignore=$(MORE) $(or $(ARGS),$(addprefix --ignore=,$(HEAVY) $(CODING) tests/containers))

test-heavy: ## The tests of the frameworks, web servers, job queues, `run`, the dashboard, faults and Cluster
	@$(MAKE) --no-print-directory test ARGS="$(or $(ARGS),$(HEAVY)) $(addprefix --ignore=,$(CROWDED))"
	@$(MAKE) --no-print-directory test ARGS="$(CROWDED)" WORKERS=0

test-coding-agents: $(VENV)/.has-dev $(FRAMEWORKS) $(CODING_AGENTS) ## The real Claude Code, Codex and Gemini CLI, on a local model
	@sh scripts/install-programs.sh redis-server mosquitto
	@sh scripts/without-network.sh $(PY) -m pytest -n $(WORKERS) --dist worksteal $(CODING) $(ARGS)

test-more-frameworks: $(VENV)/.has-dev $(MORE_FRAMEWORKS) $(if $(OLDEST),$(OLD_MORE_FRAMEWORKS)) ## The tests of LiteLLM, google-genai, Bedrock, CrewAI, Google ADK and smolagents
	@sh scripts/install-programs.sh redis-server mosquitto mosquitto_sub
	$(PY) -m pytest -n 2 --dist loadfile $(MORE) $(ARGS)

test-containers: $(VENV)/.has-dev ## Build the image and run it, with the Compose file and the chart. Needs root
	@sh scripts/install-container-tools.sh $(PY)
	$(PY) -m pytest -q tests/containers $(ARGS)

test-fast: $(VENV)/.has-dev ## The core's tests in under a minute, with no browser or frameworks
	@sh scripts/install-programs.sh redis-server mosquitto
	$(PY) -m pytest -q -n $(WORKERS) --dist worksteal $(FAST) $(ARGS)

lint: $(VENV)/.has-dev ## Run ruff, mypy and import-linter
	$(PY) -m ruff check .
	$(PY) -m ruff format --check .
	$(PY) -m mypy --strict
	$(VENV)/bin/lint-imports

soak: $(VENV)/.has-dev ## Ten minutes of seeded faults, or ARGS="--seconds 60 --seed 7"
	@sh scripts/install-programs.sh redis-server mosquitto faketime
	PYTHONPATH=tests $(PY) -m faults.soak $(ARGS)

bench: $(VENV)/.has-bench ## Measure us, etcd and Temporal, or some: ARGS="--only burst --no-peers"
	@sh scripts/install-programs.sh redis-server mosquitto mosquitto_sub
	@$(if $(filter --no-peers --report --profile,$(ARGS)),,sh scripts/bench-peers.sh)
	$(PY) -m benchmarks $(ARGS)

check-install: $(VENV)/.has-runtime ## Run the demo as installed from a wheel and from a git URL
	@sh scripts/install-programs.sh redis-server mosquitto git
	$(PY) scripts/check_install.py

clean: ## Remove the virtualenvs, .tools/ and the caches
	rm -rf .venv .venv-newest .venv-frameworks .venv-more-frameworks .tools build dist
	rm -rf .hypothesis .import_linter_cache .mypy_cache .pytest_cache .ruff_cache
	find . -name __pycache__ -type d -prune -exec rm -rf {} +

$(VENV)/bin/pip .venv-frameworks/bin/pip .venv-more-frameworks/bin/pip:
	@sh scripts/make-venv.sh $(@:/bin/pip=)

$(VENV)/.has-runtime: pyproject.toml $(CONSTRAINTS) | $(VENV)/bin/pip
	@echo "Installing session-watchdog into $(VENV)"
	@$(INSTALL) $(PINNED) --editable .
	@touch $@

$(VENV)/.has-dev: pyproject.toml $(CONSTRAINTS) | $(VENV)/bin/pip
	@echo "Installing session-watchdog and its test tools into $(VENV)"
	@$(INSTALL) $(PINNED) --editable '.[dev]'
	@touch $@ $(VENV)/.has-runtime

$(VENV)/.has-bench: pyproject.toml $(CONSTRAINTS) | $(VENV)/bin/pip
	@echo "Installing session-watchdog and the peers' clients into $(VENV)"
	@$(INSTALL) $(PINNED) --editable '.[bench]'
	@touch $@ $(VENV)/.has-runtime

$(FRAMEWORKS): pyproject.toml tests/integrations/requirements.txt $(CONSTRAINTS) | .venv-frameworks/bin/pip
	@echo "Installing session-watchdog and the agent frameworks into .venv-frameworks"
	@.venv-frameworks/bin/python -m pip install --quiet --quiet --disable-pip-version-check \
		$(PINNED) --editable . --requirement tests/integrations/requirements.txt
	@touch $@

$(MORE_FRAMEWORKS): $(MORE)/requirements.txt $(MORE)/pins.txt | .venv-more-frameworks/bin/pip
	@echo "Installing more agent frameworks, about 1.2 GB, into .venv-more-frameworks"
	@.venv-more-frameworks/bin/python -m pip install --quiet --quiet --disable-pip-version-check \
		$(if $(CONSTRAINTS),--constraint $(MORE)/pins.txt) --requirement $<
	@touch $@

# Stuck lines tell a library from the user's code by the name of its folder.
$(OLD_FRAMEWORKS): tests/integrations/oldest.txt
$(OLD_MORE_FRAMEWORKS): $(MORE)/oldest.txt
$(OLD_FRAMEWORKS) $(OLD_MORE_FRAMEWORKS): | .venv-frameworks/bin/pip
	@echo "Installing the oldest agent frameworks into .tools/"
	@rm -rf $(@D)
	@.venv-frameworks/bin/python -m pip install --quiet --quiet --disable-pip-version-check \
		--no-deps --target $(@D)/site-packages --requirement $^
	@touch $@

$(CODING_AGENTS): $(CODING)/npm-packages.txt
	@sh scripts/install-programs.sh node npm
	@echo "Installing Claude Code, Codex and Gemini CLI into .tools/"
	@mkdir -p $(@D)
	@npm install --loglevel=error --prefix $(@D) --no-save --no-package-lock --no-audit --no-fund $$(cat $<)
	@touch $@

# The oldest client that the SDK supports, beside the newest in the virtualenv.
$(OLD_REDIS_PY): | $(VENV)/bin/pip
	@echo "Installing redis-py 5.0.1 into .tools/"
	@$(INSTALL) --no-deps --upgrade --target .tools/redis-py-5.0.1 redis==5.0.1 async-timeout

# Apart from the virtualenvs, since it needs that older redis-py.
$(ARQ): | $(VENV)/bin/pip
	@echo "Installing arq into .tools/"
	@$(INSTALL) --no-deps --upgrade --target .tools/arq arq==0.28.0

# Apart from the virtualenvs, since it needs an older OpenTelemetry than the frameworks do.
$(OTEL_THREADING): | $(VENV)/bin/pip
	@echo "Installing OpenTelemetry's threading hooks into .tools/"
	@$(INSTALL) --upgrade --target .tools/opentelemetry opentelemetry-instrumentation-threading==0.66b2
