# Every target installs what it needs. For any other command: scripts/with-toolchain cargo ...
RUN := scripts/with-toolchain

.PHONY: build demo demo-live test simulate test-live test-spark lint bench bench-audit check-deploy soak

build:
	$(RUN) cargo build --release --target-dir target

# Without optimization it is built in less than half the time, and `make test` uses the same build.
demo:
	$(RUN) cargo build --target-dir target
	target/debug/zipper demo

demo-live: build
	scripts/stack demo target/release/zipper

test:
	$(RUN) scripts/test

# make simulate SEEDS=200, or SEEDS=17..18
SEEDS ?= 200
simulate:
	ZIPPER_TEST_SEEDS="$(SEEDS)" $(RUN) cargo test --release --test model

# make test-live LIVE="-m short --producer debezium --seed 2"
LIVE_BINARY ?= target/release/zipper
test-live: $(if $(filter target/release/zipper,$(LIVE_BINARY)),build)
	ZIPPER="$(LIVE_BINARY)" "$$(scripts/tool live-python)" -B -m pytest tests/live $(LIVE)

test-spark:
	$(RUN) cargo build --target-dir target
	"$$(scripts/tool pyspark)" tests/export/spark.py target/debug/zipper
	"$$(scripts/tool pyspark3)" tests/export/spark.py target/debug/zipper

lint:
	$(RUN) scripts/lint

# make bench BENCH="spark cliffs erase iceberg stress"
BENCH ?= hot revert peers streams service shapes scale cluster
bench:
	ZIPPER_BENCH_PYTHON="$$(scripts/tool $(if $(filter spark,$(BENCH)),pyspark,python))" \
		$(RUN) cargo bench --bench suite -- $(BENCH)

# make bench-audit AUDIT_ROWS=5000000
bench-audit: build
	PYTHONPATH=scripts "$$(scripts/tool live-python)" -B benches/audit.py target/release/zipper $(AUDIT_ROWS)

check-deploy:
	$(RUN) scripts/check-deploy

# make soak SOAK_LENGTH=1m SOAK_BINARY=target/debug/zipper
SOAK_LENGTH ?= 20m
SOAK_SEED ?= 1
soak: $(if $(SOAK_BINARY),,build)
	$(RUN) cargo run --example soak -- --length "$(SOAK_LENGTH)" --seed "$(SOAK_SEED)" \
		"$(or $(SOAK_BINARY),target/release/zipper)"
