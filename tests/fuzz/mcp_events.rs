#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    continuum::protocols::mcp_events(input);
});
