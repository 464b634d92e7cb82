//! The `continuum` binary. The program itself starts in `cli/mod.rs`.

/// Unlike the system's allocator, mimalloc can be told to return the memory that a burst of traffic
/// took.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    continuum::main()
}
