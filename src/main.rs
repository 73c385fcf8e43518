use std::process::ExitCode;

/// A record's memory is often freed by another thread than the one that allocated it, which is
/// slow in the system's allocator.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    enrich::run(std::env::args_os())
}
