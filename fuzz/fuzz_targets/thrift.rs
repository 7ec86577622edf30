#![no_main]

#[expect(dead_code, reason = "only reading and writing are fuzzed")]
#[path = "../../src/sink/metastore/wire.rs"]
mod wire;

use thrift::protocol::{TBinaryInputProtocol, TBinaryOutputProtocol};

/// What is read is written, and then reads and is written the same.
fn again(input: &[u8]) -> Option<Vec<u8>> {
    let (fields, mut out) =
        (wire::Fields::read(&mut TBinaryInputProtocol::new(input, true), 0).ok()?, Vec::new());
    fields.write(&mut TBinaryOutputProtocol::new(&mut out, true)).ok().map(|()| out)
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    if let Some(written) = again(input) {
        assert_eq!(again(&written), Some(written));
    }
});
