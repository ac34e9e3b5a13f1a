# ARGS goes to the command that a target runs: make demo ARGS=--duration=20s
ARGS ?=

MODULES := . $(patsubst %/go.mod,%,$(wildcard */go.mod))
LINT_VERSION := v2.15.0
LINT := bin/$(LINT_VERSION)/golangci-lint

.PHONY: build demo test lint bench test-versions chaos test-image test-clients release clean

# Builds bin/pgdue.
build:
	go build -o bin/pgdue .

# Shows a small shop at work, on a throwaway Postgres.
demo: build
	@scripts/install-missing postgresql
	@bin/pgdue demo $(ARGS)

# Runs the tests of every module, on real servers.
test:
	@scripts/install-missing
	@set -e; for module in $(MODULES); do (set -x; go -C $$module test $(ARGS) ./...); done

# Runs the tests on each major version of PostgreSQL: make test-versions VERSIONS=14 PACKAGES=./scheduler
VERSIONS ?= 14 15 16 17 18
PACKAGES ?= ./...
test-versions:
	@scripts/install-missing
	@set -e; for version in $(VERSIONS); do scripts/with-postgres $$version go test -count=1 $(ARGS) $(PACKAGES); done

# Runs a shop through random faults, then checks the promises: make chaos SEED=7 TASKS=20000 FAULTS=20
SEED ?= 1
TASKS ?= 1000000
FAULTS ?= 200
chaos:
	@scripts/install-missing postgresql pgbouncer
	go test ./internal/chaos -v -count=1 -timeout=0 -run TestChaos -seed=$(SEED) -tasks=$(TASKS) -faults=$(FAULTS) -gap=3s $(ARGS)

# Checks every module, tests included.
lint: $(LINT)
	@unformatted=$$(gofmt -l .); test -z "$$unformatted" || { echo "run gofmt -w on:" $$unformatted; exit 1; }
	@set -e; for module in $(MODULES); do \
		(set -x; cd $$module; go mod tidy -diff; go vet ./...; "$(CURDIR)/$(LINT)" run ./...); done

# Runs the benchmarks.
bench:
	@scripts/install-missing postgresql
	cd bench && go run . $(ARGS)

# Builds the container image with buildah, and has it cancel an order.
test-image:
	@scripts/install-missing postgresql buildah
	go test -tags image -count=1 -timeout 20m -run TestImage $(ARGS) ./internal/cli

# Runs the programs of examples/clients, with drivers from Debian and npm.
test-clients:
	@scripts/install-missing postgresql clients
	npm install --silent --prefix bin/clients pg@8
	go test -tags clients -count=1 $(ARGS) ./examples/clients

# Builds static binaries and their checksums in bin/release: make release VERSION=v1.0.0
VERSION ?= $(shell git describe --tags --always --dirty)
PLATFORMS ?= linux/amd64 linux/arm64 darwin/amd64 darwin/arm64
release:
	@test -n "$(VERSION)" || { echo "outside a Git checkout, give VERSION=v1.0.0"; exit 1; }
	rm -rf bin/release
	@set -e; for platform in $(PLATFORMS); do os=$${platform%/*} arch=$${platform#*/}; (set -x; \
		CGO_ENABLED=0 GOOS=$$os GOARCH=$$arch go build -trimpath -o "bin/release/pgdue-$(VERSION)-$$os-$$arch" \
		-ldflags "-s -w -X github.com/pgdue/pgdue/internal/cli.version=$(VERSION)" .); done
	cd bin/release && shasum -a 256 pgdue-* >SHA256SUMS

clean:
	rm -rf bin

$(LINT):
	GOBIN="$(CURDIR)/$(@D)" go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(LINT_VERSION)
