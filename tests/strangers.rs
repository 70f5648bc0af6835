//! A second UDP client, while a bench holds the loop.

use std::{thread, time::Duration};

use rustix::process::Signal;
use sbfm_wire::{Refusal, SafeReason};

use crate::support::{
    binary::{Folder, number},
    bundles::Files,
    client::Heard,
};

const LOOP: &str =
    "period_us = 60000000\n[actions]\nmin = [-9.0]\nmax = [9.0]\nmax_step = [9.0]\nsafe = [0.25]\n";

#[test]
fn a_bench_that_is_on_time_keeps_a_slow_loop() {
    let (runtime, mut bench) = Folder::new().serve(&Files::arm(1, 1.0), LOOP, "");
    bench.step(&[1.0]).answer();
    thread::sleep(Duration::from_millis(2200));
    bench.rival().greet();
    bench.step(&[1.0]).answer();
    assert_eq!(number(&runtime.signal(Signal::TERM).wait().expect(0), "/counters/stranger_datagrams"), 1.0);
}

#[test]
fn only_a_hello_that_is_accepted_takes_over_from_a_silent_bench_which_is_told() {
    let (runtime, mut bench) =
        Folder::new().serve(&Files::arm(1, 1.0), &format!("{LOOP}[safety]\ntakeover_ms = 1"), "");
    let pause = || thread::sleep(Duration::from_millis(20));
    bench.step(&[1.0]).answer();
    pause();
    assert_eq!(bench.rival().hello("other\t\n", "").hear(), Heard::Refuse(Refusal::Mismatch));
    bench.step(&[1.0]).answer();
    pause();
    let mut rival = bench.rival();
    assert_eq!(rival.greet().hear(), Heard::Accept);
    assert_eq!(
        [bench.hear(), bench.hear()],
        [Heard::safe(SafeReason::BenchLeft, &[0.25]), Heard::Refuse(Refusal::NotArmed)]
    );
    rival.step(&[1.0]).answer();
    assert_eq!(number(&runtime.signal(Signal::TERM).wait().expect(0), "/counters/takeovers"), 1.0);
}
