#!/usr/bin/env bash
# Fuzzes each parser in turn: scripts/fuzz.sh [SECONDS] [TARGET]...
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
. scripts/common.sh

seconds=${1:-600}
if [[ ! $seconds =~ ^[1-9][0-9]*$ ]]; then
    say "usage: $0 [SECONDS] [json|ddl|avro|canal_protobuf|dump|condition|thrift]..."
    exit 2
fi
targets=("${@:2}")
((${#targets[@]})) || targets=(json ddl avro canal_protobuf dump condition thrift)

PATH=$PATH:$cache/cargo-fuzz/bin
have cargo-fuzz || cargo install cargo-fuzz --locked --root "$cache/cargo-fuzz"
python3 fuzz/seed.py

# The sanitizers need a nightly compiler, and the decoders have no unsafe code for them to check.
for target in "${targets[@]}"; do
    cargo fuzz run --sanitizer none --codegen-units 16 "$target" -- \
        -max_total_time="$seconds" -max_len=32768 -timeout=20 -malloc_limit_mb=256 -print_final_stats=1
done
