# Builds the servers that tests/backends runs, at the releases of the images in docker-compose.yml.
COLLECTOR_VERSION := v0.165.0
# Its cmd/jaeger is Jaeger 2.12.0, and the next is Prometheus 3.16.0.
JAEGER_VERSION := v1.75.0
PROMETHEUS_VERSION := v0.316.0
MANIFEST := tests/backends/collector-manifest.yaml

export SERVERS := $(CACHE)/servers-$(firstword $(shell cat $(MANIFEST) tests/backends/servers.mk | cksum))
export COMPOSE ?= $(SERVERS)/compose/bin/docker-compose
# Unoptimised, they build in far less time.
GO_BUILD := CGO_ENABLED=0 go build -buildvcs=false '-gcflags=all=-N -l -dwarf=false' '-ldflags=-s -w'

# A package, its version, and any further flags.
define go_tool
	rm -rf "$@.source" && mkdir -p "$@.source"
	cd "$@.source" && go mod init tool && { go get -tool $(1)@$(2) 2>log || { cat log; false; }; }
	cd "$@.source" && $(GO_BUILD) $(3) -o "$@" $(1)
endef

.PHONY: servers
servers: $(SERVERS)/otelcol $(SERVERS)/jaeger $(SERVERS)/prometheus $(filter $(SERVERS)/%,$(COMPOSE))

$(SERVERS)/builder:
	$(call go_tool,go.opentelemetry.io/collector/cmd/builder,$(COLLECTOR_VERSION))

$(SERVERS)/otelcol: $(SERVERS)/builder
	cd "$(SERVERS)" && ./builder --config "$(CURDIR)/$(MANIFEST)" --skip-compilation
	cd "$(SERVERS)/collector" && $(GO_BUILD) -o "$@" .

$(SERVERS)/jaeger:
	$(call go_tool,github.com/jaegertracing/jaeger/cmd/jaeger,$(JAEGER_VERSION))

$(SERVERS)/prometheus:
	$(call go_tool,github.com/prometheus/prometheus/cmd/prometheus,$(PROMETHEUS_VERSION),-tags remove_all_sd)

$(SERVERS)/compose/bin/docker-compose:
	micromamba create --quiet --yes --prefix "$(SERVERS)/compose" --channel conda-forge docker-compose
