# Every target installs what it needs. For any other command: scripts/with-toolchain cargo ...
RUN := scripts/with-toolchain

.PHONY: build demo test test-spark lint bench

build:
	$(RUN) cargo build --release --target-dir target

demo: build
	target/release/zipper demo

test:
	$(RUN) scripts/test

test-spark:
	$(RUN) cargo build --target-dir target
	"$$(scripts/tool pyspark)" tests/export/spark.py target/debug/zipper

lint:
	$(RUN) scripts/lint

bench:
	$(RUN) cargo bench
