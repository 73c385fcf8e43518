//! A finished `-n --resume` job that only reads starts over.

use std::os::unix::fs::{PermissionsExt, symlink};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use serde_json::json;

use crate::support::{Command, Reply, Scratch, Server};

/// Has three pages of one item, which tells the night. The page `failing` is rejected.
struct Export {
    server: Server,
    dir: Scratch,
    night: Arc<AtomicUsize>,
    failing: Arc<AtomicUsize>,
}

impl Export {
    fn new() -> Self {
        let (night, failing) = (Arc::new(AtomicUsize::new(1)), Arc::new(AtomicUsize::new(0)));
        let (tonight, rejected) = (night.clone(), failing.clone());
        let server =
            Server::start(
                move |request| match request.query("page").unwrap().parse().unwrap() {
                    page if page == rejected.load(SeqCst) => Reply::status(400),
                    4 => Reply::json("[]"),
                    page => Reply::json(json!([{"n": 10 * tonight.load(SeqCst) + page}])),
                },
            );
        let dir = Scratch::new();
        Self {
            server,
            dir,
            night,
            failing,
        }
    }

    fn command(&self, output: &str) -> Command {
        let url = self.server.url("/?page=${@page}");
        self.dir
            .enrich(&["-n", &url, "--split", ".", "-o", output, "--resume"])
    }

    /// Runs the first night, and begins the second.
    fn after_first_night(output: &str) -> Self {
        let export = Self::new();
        export.command(output).run().assert_code(0);
        export.night.store(2, SeqCst);
        export
    }
}

const FIRST: &str = "{\"n\":11}\n{\"n\":12}\n{\"n\":13}\n";
const SECOND: &str = "{\"n\":21}\n{\"n\":22}\n{\"n\":23}\n";

#[test]
fn each_night_replaces_the_output() {
    let export = Export::after_first_night("out.csv");
    for night in 2..=3 {
        export.night.store(night, SeqCst);
        let output = export.command("out.csv").run();
        output.assert_code(0).assert_stderr_empty();
        let table = format!("n,_other\n{night}1,\n{night}2,\n{night}3,\n");
        assert_eq!(export.dir.read("out.csv"), table);
        assert_eq!(export.dir.files(), ["out.csv", "out.csv.checkpoint"]);
    }
}

#[test]
fn the_old_output_stays_until_the_new_one_is_whole() {
    let export = Export::after_first_night("out");
    export.failing.store(3, SeqCst);
    let stopped = export.command("out").run();
    stopped
        .assert_code(3)
        .assert_stderr_has("out stays as it was until a new output is whole");
    assert_eq!(export.dir.read("out"), FIRST);

    export.failing.store(0, SeqCst);
    let before = export.server.count();
    export.command("out").run().assert_code(0);
    assert_eq!(export.dir.read("out"), SECOND);
    assert_eq!(
        export.server.targets()[before..],
        ["/?page=2", "/?page=3", "/?page=4"]
    );
}

#[test]
fn a_night_that_fails_and_writes_nothing_keeps_the_old_output() {
    let export = Export::after_first_night("out");
    export.failing.store(1, SeqCst);
    export.command("out").run().assert_code(1);
    assert_eq!(export.dir.read("out"), FIRST);
    assert_eq!(export.dir.files(), ["out", "out.checkpoint"]);

    export.failing.store(0, SeqCst);
    export.command("out").run().assert_code(0);
    assert_eq!(export.dir.read("out"), SECOND);
}

#[test]
fn a_job_that_limit_has_ended_goes_on_and_replaces_nothing() {
    let export = Export::after_first_night("out");
    for _ in 0..2 {
        let limited = export.command("out").args(&["--limit", "2"]).run();
        limited.assert_code(0).assert_stderr_has("out stays");
        assert_eq!(export.dir.read("out"), FIRST);
    }
    let before = export.server.count();
    export.command("out").run().assert_code(0);
    assert_eq!(export.dir.read("out"), SECOND);
    assert_eq!(export.server.targets()[before], "/?page=2");
}

#[test]
fn a_link_and_the_permissions_stay_and_a_missing_output_is_made_again() {
    let export = Export::new();
    export.dir.write("real", "");
    symlink("real", export.dir.path("out")).unwrap();
    let private = std::fs::Permissions::from_mode(0o600);
    std::fs::set_permissions(export.dir.path("real"), private).unwrap();
    let command = || export.command("out").args(&["--failed", "/dev/null"]);
    command().run().assert_code(0);
    export.night.store(2, SeqCst);
    command().run().assert_code(0);
    assert!(export.dir.path("out").is_symlink());
    assert_eq!(export.dir.read("real"), SECOND);
    let mode = export.dir.path("real").metadata().unwrap().permissions();
    assert_eq!(mode.mode() & 0o777, 0o600);

    std::fs::remove_file(export.dir.path("out")).unwrap();
    command().run().assert_code(0);
    assert_eq!(export.dir.read("out"), SECOND);
}

#[test]
fn a_dry_run_shows_the_first_request_again() {
    let export = Export::after_first_night("out");
    let shown = export.command("out").arg("--dry-run").run();
    let url = export.server.url("/?page=1");
    assert_eq!(shown.assert_code(0).records()[0]["url"], url);
    assert_eq!(export.dir.files(), ["out", "out.checkpoint"]);
}

#[test]
fn a_job_that_writes_or_looks_for_changes_is_done() {
    for flags in [&["--json", "{}"][..], &["--changed-only", "--cache", "c"]] {
        let (server, dir) = (Server::always(Reply::json("1")), Scratch::new());
        let command = || {
            dir.enrich(&["-n", &server.url("/"), "-o", "out", "--resume"])
                .args(flags)
        };
        command().run().assert_code(0);
        command().run().assert_stderr_has("already done");
        assert_eq!(server.count(), 1);
    }
}
