#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| zipper_fuzz::condition(&String::from_utf8_lossy(input)));
