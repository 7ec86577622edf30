#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| drop(zipper_fuzz::dump(input)));
