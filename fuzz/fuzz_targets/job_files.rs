//! Job files. The input is read as a file, and is then cut into the values of another.
#![no_main]

use std::ffi::OsString;
use std::path::Path;

use enrich::fuzzing::{parse_command_line, parse_job_file, run_options};
use serde_json::json;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let args = ["enrich", "--config", "job"].map(OsString::from);
    let typed = || parse_command_line(&args).unwrap();
    for name in ["job.yaml", "job.json"] {
        let Ok(job) = parse_job_file(Path::new(name), input) else {
            continue;
        };
        assert!(!job.steps.is_empty());
        for (index, step) in job.steps.iter().enumerate() {
            assert!(index + step.encloses < job.steps.len());
        }
        if let Ok(cli) = run_options(&job, &args, &typed()) {
            assert!(cli.input.secret_command.is_empty());
            assert_eq!(cli.input.config, [Path::new("job")]);
        }
    }

    // Whatever its text, a value reaches its own flag unchanged, and no other.
    let Some((pattern, body)) = str::from_utf8(input)
        .ok()
        .and_then(|text| text.split_once('~'))
    else {
        return;
    };
    if pattern.is_empty() || body.is_empty() {
        return;
    }
    let file = json!({"match": pattern, "steps": [{"url": "u", "body": body}]}).to_string();
    let job = parse_job_file(Path::new("job.json"), file.as_bytes()).unwrap();
    let cli = run_options(&job, &args, &typed()).unwrap();
    assert_eq!(cli.input.pattern.as_deref(), Some(pattern));
    assert!(cli.input.secret_command.is_empty());
    let options = job.steps[0].flags.parse().unwrap();
    assert_eq!(options.request.body.as_deref(), Some(body));
});
