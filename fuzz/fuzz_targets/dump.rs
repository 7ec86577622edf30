#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| _ = zipper_fuzz::dump(input));
