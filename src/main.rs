use std::process::ExitCode;

/// A record's memory is often allocated on one thread and freed on another. The system's allocator
/// is slow at that, so mimalloc replaces it.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    enrich::run(std::env::args_os())
}
