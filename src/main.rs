use std::process::ExitCode;

/// Most of what one thread allocates is freed by another, which the system's allocator is slow at.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    enrich::run(std::env::args_os())
}
