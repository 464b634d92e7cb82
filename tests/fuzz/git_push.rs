#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    continuum::protocols::git_push(input);
});
