#![no_main]

libfuzzer_sys::fuzz_target!(|input: &str| {
    continuum::protocols::aws_call(input);
});
