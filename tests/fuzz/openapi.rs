#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    continuum::openapi::drafts_load(input);
});
