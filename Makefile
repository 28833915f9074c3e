PYTHON ?= python3
BIN := .venv/bin
CONSTRAINTS := deploy/constraints.txt
INSTALL := $(BIN)/pip install --quiet --disable-pip-version-check
GITHUB_DESCRIPTION := .venv/octokit-openapi-24.0.0.json
export FORKBOT_GITHUB_DESCRIPTION ?= $(abspath $(GITHUB_DESCRIPTION))
GITLAB_RECORDINGS := .venv/ogr-0.61.1.tar.gz
export FORKBOT_GITLAB_RECORDINGS ?= $(abspath $(GITLAB_RECORDINGS))
GITEA := .toolchains/gitea-1.25.5/bin/gitea
export FORKBOT_GITEA ?= $(abspath $(GITEA))
CLUSTER_TOOLS := .toolchains/kubernetes-1.34/bin/kubelet .toolchains/containerd/usr/bin/containerd
CLUSTER_NEEDS := .venv/installed-dev bubblewrap $(if $(KUBECONFIG),,cluster-tools)
WITH_CLUSTER := tests/cluster/with-cluster $(if $(KEEP),--keep $(KEEP))

NEEDS_LINUX := adapters/cli/needs_linux.txt
ifeq ($(OS),Windows_NT)
$(info $(file <$(NEEDS_LINUX)))
$(error Follow the steps in $(NEEDS_LINUX))
else ifneq ($(shell uname),Linux)
$(shell cat $(NEEDS_LINUX) >&2)
$(error Follow the steps above)
endif

.PHONY: run test test-quick lint bench constraints bubblewrap github-description \
	gitlab-recordings gitea test-cluster bench-cluster cluster-tools cluster-down

run: .venv/installed bubblewrap
	@$(BIN)/python -m adapters.cli.tour

test: .venv/installed-dev bubblewrap
	$(BIN)/pytest -q -n 6 --dist worksteal

# For use while you work: no slow test, and of the scenarios only the main job.
test-quick: .venv/installed-dev bubblewrap
	$(BIN)/pytest -q -n 6 --dist worksteal -m 'not slow' -k 'not scenarios or test_main_job'

# Runs scenarios with a pod for each session. tests/cluster/with-cluster says on which cluster.
# With KEEP=FOLDER the local cluster stays up for the next run, until `make cluster-down KEEP=...`.
# Pods are the same to both platforms, so only the main job runs on Discord too.
TESTS ?= -n 4 --dist worksteal -k 'not discord or test_a_failing_test_is_fixed' \
	@tests/cluster/scenarios.txt
test-cluster: $(CLUSTER_NEEDS)
	$(WITH_CLUSTER) $(BIN)/pytest -q $(TESTS)

# Compares pods with one machine.
bench-cluster: $(CLUSTER_NEEDS)
	@$(WITH_CLUSTER) $(BIN)/python -m bench.cluster $(ONLY)

cluster-down:
	tests/cluster/local-cluster down $(or $(KEEP),$(error Name the cluster's folder with KEEP=))

lint: .venv/installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/installed bubblewrap
	@$(BIN)/python -m bench $(ONLY)

# Pins the newest versions that pyproject.toml allows, for every Python and processor at once.
# With UPGRADE= it keeps the present pins, and adds only what is missing.
UPGRADE ?= --upgrade
constraints: | $(BIN)/pip
	$(INSTALL) --upgrade --target .venv/uv uv
	.venv/uv/bin/uv pip compile --quiet pyproject.toml --extra dev $(UPGRADE) --universal \
		--python $(BIN)/python --python-version 3.11 --no-header --no-annotate \
		--output-file $(CONSTRAINTS)

bubblewrap:
	@command -v bwrap >/dev/null || deploy/install-package bubblewrap

# With this file at hand, the tests hold the GitHub stand-in and its client to GitHub's own word.
github-description: $(GITHUB_DESCRIPTION)

# ogr's source distribution has recordings of GitLab, to which the tests hold its stand-in.
gitlab-recordings: $(GITLAB_RECORDINGS)

# The tests of Gitea run against a real server. Without one they are skipped.
gitea: $(GITEA)

cluster-tools: $(CLUSTER_TOOLS)
	@for pair in mmdebstrap:mmdebstrap ip:iproute2 openssl:openssl; do \
		command -v $${pair%:*} >/dev/null || deploy/install-package $${pair#*:} || exit; done

.toolchains/kubernetes-%/bin/kubelet:
	@command -v micromamba >/dev/null || \
		{ echo "Install micromamba, or name a cluster of your own in KUBECONFIG."; exit 1; }
	micromamba create --quiet --yes --prefix $(abspath .toolchains/kubernetes-$*) \
		--override-channels --channel conda-forge kubernetes-server=$* kubernetes-node=$* \
		kubernetes-client=$* etcd runc cni-plugins jq

# `hostUsers: false` needs containerd 2, which no release of Debian has yet.
.toolchains/containerd/usr/bin/containerd:
	tests/cluster/debian unpack .toolchains/containerd unstable containerd busybox-static
	@$@ --version >/dev/null || { rm $@; echo "That containerd does not run here."; exit 1; }

.toolchains/gitea-%/bin/gitea:
	@command -v micromamba >/dev/null || \
		{ echo "Install micromamba, or put a gitea program on your PATH."; exit 1; }
	micromamba create --quiet --yes --prefix $(abspath .toolchains/gitea-$*) \
		--override-channels --channel conda-forge gitea=$*

.venv/ogr-%.tar.gz: | $(BIN)/pip
	$(BIN)/pip download --quiet --disable-pip-version-check --no-deps --no-binary ogr \
		--dest .venv ogr==$*

# Package managers that Debian lacks, for the tests of the sandbox's proxy, and real MCP servers.
.toolchains/installed:
	$(PYTHON) -m venv .toolchains/python
	.toolchains/python/bin/pip install --quiet --disable-pip-version-check 'uv>=0.9' 'poetry==2.*'
	npm install --silent --global --prefix .toolchains pnpm@10 yarn@1 \
		@modelcontextprotocol/server-everything@2026.8.31 @playwright/mcp@0.0.86
	$(PYTHON) -m venv .toolchains/mcp
	.toolchains/mcp/bin/pip install --quiet --disable-pip-version-check \
		mcp-server-git==2026.10.19 mcp-server-time==2026.10.19
	ln -sf ../mcp/bin/mcp-server-git ../mcp/bin/mcp-server-time .toolchains/bin
	ln -sf ../python/bin/uv ../python/bin/poetry .toolchains/bin
	@touch $@

.venv/octokit-openapi-%.json: | $(BIN)/pip
	cd .venv && npm pack --silent --fetch-retries=0 --fetch-timeout=30000 @octokit/openapi@$*
	tar -xzOf $(@:.json=.tgz) package/generated/api.github.com.json > $@.part
	@rm $(@:.json=.tgz) && mv $@.part $@

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
		{ echo "forkbot needs Python 3.11 or later. Try: make PYTHON=python3.11"; exit 1; }
	@$(PYTHON) -c 'import ensurepip' 2>/dev/null || deploy/install-package \
		"$$($(PYTHON) -c 'import sys; print("python3.%d-venv" % sys.version_info.minor)')"
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml $(CONSTRAINTS) | $(BIN)/pip
	$(INSTALL) --constraint $(CONSTRAINTS) --editable .
	@touch $@

.venv/installed-dev: pyproject.toml $(CONSTRAINTS) | $(BIN)/pip
	$(INSTALL) --constraint $(CONSTRAINTS) --editable '.[dev]'
	@touch $@ .venv/installed
