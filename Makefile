.PHONY: demo demo-fleet test test-oldest test-nodes test-counterparts test-install test-image soak bench lint generate

RUN := scripts/with-control-plane
# Tests on upstream manifests are compiled in when the folder that holds them is named.
FEATURES := $(if $(MAINSTAY_REAL_DATA),--features real-data)

# KEEP=1 leaves the cluster up until Enter is pressed.
demo:
	@$(RUN) cargo build --locked $(FEATURES) --bin mainstay --example demo
	@$(RUN) cargo run --locked --quiet $(FEATURES) --example demo -- $(if $(KEEP),--keep)

demo-fleet:
	@$(RUN) scripts/test-programs
	@$(RUN) cargo build --locked $(FEATURES) --bin mainstay --example fleet
	@$(RUN) cargo run --locked --quiet $(FEATURES) --example fleet

# ONLY=name runs the tests whose names contain it.
# Most tests wait more than they work, so four run for each core. Each takes about 0.7 GiB, hence the cap.
test: export RUST_TEST_THREADS ?= $(shell n=$$(getconf _NPROCESSORS_ONLN); echo $$((n < 3 ? 4 * n : 12)))
test:
	@$(RUN) scripts/test-programs
	@$(RUN) cargo test --locked $(FEATURES) -- $(ONLY)

# The README's minimum: the CRDs, the chart, the hooks, and a path through releases and subnets.
OLDEST := guide::the_readme operator::chart webhook::server subnets::scarcity releases::rollback releases::windows
test-oldest:
	@env -u KUBEBUILDER_ASSETS MAINSTAY_KUBERNETES=1.30.3 $(MAKE) --no-print-directory test ONLY="$(or $(ONLY),$(OLDEST))"

# Needs root and cgroup v1. With the features of `make test`, it reuses that build.
test-nodes:
	@scripts/nodes/check-machine
	@$(RUN) scripts/test-nodes "$(ONLY)" $(FEATURES)

# PROGRAMS names the folder with the real programs. RECORD=1 rewrites tests/data/recorded/ from their answers.
test-counterparts:
	@MAINSTAY_RECORD=$(RECORD) $(RUN) scripts/test-counterparts "$(PROGRAMS)" "$(ONLY)" $(FEATURES)

test-install test-image:
	@$(RUN) scripts/$@

# `make test` has the short form. Each of SEEDS plays ROUNDS rounds on a server of its own, side by side.
soak:
	@MAINSTAY_SOAK_ROUNDS=$(or $(ROUNDS),125) MAINSTAY_SOAK_SEEDS="$(or $(SEEDS),1 2)" \
		$(RUN) cargo test --locked $(FEATURES) --test integration -- --nocapture --ignored soak::

# ONLY names parts, such as ONLY="release large"; docs/design/performance.md lists them.
# PEERS names the folder with the other tools, and PICK and ROUNDS narrow that part. PROFILE=dev reuses the tests' build.
# Some peers listen on every address, so with PEERS the benchmark gets a network of its own, where nothing can be fetched.
APART := --config 'target."cfg(unix)".runner = "scripts/loopback-only"'
bench:
	@$(if $(PEERS),scripts/test-programs crane helm >/dev/null)
	@MAINSTAY_BENCH_PEERS="$(PEERS)" MAINSTAY_BENCH_PICK="$(PICK)" MAINSTAY_BENCH_ROUNDS="$(ROUNDS)" \
		$(RUN) cargo bench --locked --bench figures $(if $(PROFILE),--profile $(PROFILE) $(FEATURES)) $(if $(PEERS),$(APART)) -- $(ONLY)

lint:
	cargo fmt --check
	cargo clippy --locked --all-targets --all-features -- -D warnings
	cargo clippy --locked --test nodes --test counterparts --all-features -- -D warnings
	shellcheck .ci/run $$(find scripts -type f)

# Rewrites crds/, src/manifest/builtin.json, the generated references, and the sample output in the docs.
generate:
	MAINSTAY_REGENERATE=1 cargo test --locked $(FEATURES) --test integration committed_
	MAINSTAY_REGENERATE=1 $(RUN) cargo test --locked $(FEATURES) --test integration guide::
