use std::process::ExitCode;

fn main() -> ExitCode {
    enrich::run(std::env::args_os())
}
