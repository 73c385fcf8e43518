//! Seeded random jobs: the estimate is what a run sends, and no fault or kill lets one send too much.

use std::time::Duration;

use fastrand::Rng;
use serde_json::{Value, json};

use super::{CACHE, RESUME, answer, enriched, estimate, lookup, with_input};
use crate::support::{Reply, Scratch, Server};

#[test]
fn the_estimate_is_what_the_run_then_sends() {
    let server = Server::start(|request| match request.query("ids") {
        Some(ids) => Reply::json(Value::from_iter(ids.split(',').map(|id| json!({"v": id})))),
        None => answer(request),
    });
    for seed in 0..40 {
        let (rng, dir) = (&mut Rng::with_seed(seed), Scratch::new());
        let (keys, size) = (rng.usize(1..200), rng.usize(1..40).to_string());
        let mut args = vec![
            server.url("/${data}"),
            "--set=v=.v".into(),
            "--key=.k".into(),
            "in".into(),
        ];
        let mut add = |flags: &[&str]| args.extend(flags.iter().map(|flag| flag.to_string()));
        let (is_batched, is_each) = (rng.bool(), rng.u8(..3) == 0);
        add(if is_batched {
            &["--batch-match", "position", "--batch"]
        } else {
            &["-j"]
        });
        add(&[&size]);
        add(if is_each { &["--each"] } else { &[] });
        add(if rng.u8(..3) == 0 {
            &["--when", ".n % 3 > 0"]
        } else {
            &[]
        });
        add(match rng.u8(..5) {
            0 => &["-X", "DELETE", "--when", ".k"],
            1 => &[],
            _ => &CACHE,
        });
        if is_batched {
            args[0] = server.url("/?ids=${batch}");
        }
        let job = || dir.enrich(&Vec::from_iter(args.iter().map(String::as_str)));
        // The first round fills the cache for the second.
        for _ in 0..2 {
            let record = |n| match rng.u8(..10) {
                0 if n > 5 => json!({"n": n}),
                _ if is_each => {
                    json!({"n": n, "k": Vec::from_iter((0..rng.u8(..4)).map(|_| rng.usize(..keys)))})
                }
                _ => json!({"n": n, "k": rng.usize(..keys)}),
            };
            dir.write(
                "in",
                (0..Rng::with_seed(seed).usize(2..300))
                    .map(record)
                    .map(|record| format!("{record}\n"))
                    .collect::<String>(),
            );
            let (figures, before) = (estimate(job()), server.count());
            job().run().assert_code(0);
            assert_eq!(
                (&figures["requests"], &figures["bound"]),
                (&json!(server.count() - before), &json!("exact")),
                "seed {seed}: {args:?}"
            );
        }
    }
}

#[test]
fn no_fault_or_kill_lets_a_run_pass_its_allowance_or_the_quota() {
    for seed in 0..8 {
        let server = Server::start(move |request| {
            match Rng::with_seed(seed << 32 | request.number as u64).u8(..24) {
                0 => Reply::reset(),
                1 => Reply::status(502),
                2 => Reply::redirect(307, &request.target),
                3 => answer(request).then_close(),
                4 => answer(request).cut_off(3),
                _ => answer(request).after_ms(2),
            }
        });
        let (rng, dir) = (&mut Rng::with_seed(seed), with_input(0..400));
        let (quota, mut allowed) = (rng.usize(40..120), 0);
        for round in 0..5 {
            let most = rng.usize(1..60);
            let limits = [
                "--max-requests",
                &most.to_string(),
                "--rate",
                &format!("{quota}/d"),
            ];
            let running = lookup(&dir, &server, &limits)
                .args(&CACHE)
                .args(&RESUME)
                .spawn();
            if round < 4 && rng.bool() {
                std::thread::sleep(Duration::from_millis(rng.u64(20..80)));
                running.kill();
            } else {
                running.finish().assert_code(3);
            }
            allowed += most;
            assert!(
                server.count() <= allowed.min(quota),
                "seed {seed}: {} requests",
                server.count()
            );
        }
        assert!(
            enriched(0..400).starts_with(&dir.read("out")),
            "seed {seed}"
        );
    }
}
