//! No command is a guess: the real binary against a bench whose arm is not where the runtime last saw it.

use rustix::process::Signal;
use sbfm_wire::{
    Message,
    SafeReason::{BenchLeft, EngineFailed, EngineHung, EpisodeOver, Shutdown, Silence},
    Status::{self, Safe, Valid},
};

use crate::support::{
    binary::{Folder, number},
    bundles::{Files, assert_close, linear},
    client::{Client, Heard},
};

const LOCKSTEP: &str = "period_us = 100000\npacing = 'lockstep'\nparticles = 2\nanswers.statistics = []\n";
/// No deadline passes within a test.
const UNHURRIED: &str = "period_us = 60000000\nparticles = 2\nanswers.statistics = []\n";
const LIMITS: &str = "[actions]\nmin = [-500.0]\nmax = [500.0]\nmax_step = [20.0]\nsafe = [0.0]\n";
const FOLLOWS: &str = "safe_follows = ['at0']\n";

#[track_caller]
fn assert_step(bench: &mut Client, sample: &[f32], status: Status, actions: &[f32]) {
    let found = bench.step(sample).answer();
    assert_eq!(found.0, status, "{found:?}");
    assert_close(&found.1, actions, 1e-4);
}

#[test]
fn a_restarted_bench_is_sent_no_position_of_the_last_one() {
    let (_runtime, mut bench) =
        Folder::new().serve(&Files::arm(1, 1.0), &format!("{UNHURRIED}{LIMITS}{FOLLOWS}"), "");
    assert_step(&mut bench, &[250.0], Valid, &[251.0]);
    bench.nonce += 1;
    assert_eq!(bench.greet().hear(), Heard::Accept);
    assert_step(bench.begin_next(), &[-300.0], Valid, &[-299.0]);
}

#[test]
fn between_episodes_no_position_is_sent() {
    let (runtime, mut bench) =
        Folder::new().serve(&Files::arm(1, 1.0), &format!("{UNHURRIED}{LIMITS}{FOLLOWS}"), "");
    // Before any sample, after an End, and when an End is lost. An Accept shows that nothing came before it.
    assert_eq!(bench.say(0, Message::Bye).greet().hear(), Heard::Accept);
    assert_step(&mut bench, &[250.0], Valid, &[251.0]);
    assert_eq!(bench.end(), Heard::safe(EpisodeOver, &[250.0]));
    assert_eq!(bench.say(0, Message::Bye).greet().hear(), Heard::Accept);
    assert_step(bench.begin_next(), &[100.0], Valid, &[101.0]);
    assert_eq!(bench.begin_next().greet().hear(), Heard::Accept);
    runtime.signal(Signal::TERM).wait().expect(0);
    bench.socket.set_nonblocking(true).unwrap();
    assert!(bench.socket.recv(&mut [0; 64]).is_err());
}

#[test]
fn within_an_episode_a_stop_is_where_the_arm_is() {
    let settings = format!("{UNHURRIED}{LIMITS}{FOLLOWS}");
    let (runtime, mut bench) = Folder::new().serve(&Files::arm(1, 1.0), &settings, "");
    bench.step(&[250.0]);
    assert_eq!(bench.say(0, Message::Bye).hear(), Heard::safe(BenchLeft, &[250.0]));
    bench.greet().hear();
    bench.step(&[70.0]);
    runtime.signal(Signal::TERM).wait().expect(0);
    assert_eq!(bench.hear(), Heard::safe(Shutdown, &[70.0]));
}

#[test]
fn an_engine_that_hangs_in_the_first_plan_leaves_the_arm_where_it_is() {
    let settings = format!("{LOCKSTEP}safety.give_up_ms = 300\n{LIMITS}{FOLLOWS}");
    let (_runtime, mut bench) = Folder::new().serve(&Files::arm(1, 1.0), &settings, "--fault engine-dead=1");
    assert_eq!(bench.step(&[250.0]), Heard::safe(EngineHung, &[250.0]));
}

#[test]
fn with_no_position_there_is_no_command_and_the_first_starts_from_the_arm() {
    let folder = Folder::new();
    let (runtime, mut bench) =
        folder.serve(&Files::arm(1, 100.0), &format!("{LOCKSTEP}{LIMITS}{FOLLOWS}"), "--record run.mcap");
    assert_step(&mut bench, &[250.0], Valid, &[270.0]);
    bench.end();
    assert_eq!(bench.begin_next().step(&[f32::NAN]), Heard::Pass(0));
    // No command can be both within the limits and within a step of this.
    assert_eq!(bench.step(&[600.0]), Heard::Pass(1));
    assert_step(&mut bench, &[-300.0], Valid, &[-280.0]);
    bench.end();
    assert_eq!(bench.begin_next().end(), Heard::Pass(1));
    assert_eq!(number(&runtime.signal(Signal::TERM).wait().expect(0), "/counters/withheld_answers"), 2.0);
    assert_eq!(folder.json("replay run.mcap")["bit_exact"], true);
}

#[test]
fn after_a_silence_or_the_benchs_own_fallback_commands_start_from_the_arm() {
    let (folder, limits) = (Folder::new(), format!("{LIMITS}{FOLLOWS}"));
    let (runtime, mut bench) =
        folder.serve(&Files::arm(1, 1.0), &format!("{UNHURRIED}{limits}"), "--record run.mcap");
    bench.step(&[250.0]);
    assert_eq!(bench.greet().hear(), Heard::Accept);
    assert_step(&mut bench, &[-300.0], Valid, &[-299.0]);
    runtime.signal(Signal::TERM).wait().expect(0);
    assert_eq!(folder.json("replay run.mcap")["bit_exact"], true);

    // The latency leaves any machine time to answer, and the silence follows once the sample is two periods old.
    let hurried = "period_us = 100000\nlatency_ticks = 12\nanswers.statistics = []\n";
    let patient = "safety = { silence_ms = 1500, watchdog_ms = 30000 }\n";
    let (_runtime, mut bench) = folder.serve(&Files::arm(1, 0.5), &format!("{hurried}{patient}{limits}"), "");
    let (_, commanded) = bench.step(&[250.0]).answer();
    assert_eq!(bench.hear(), Heard::safe(Silence, &commanded));
    assert!((bench.step(&[-300.0]).answer().1[0] + 300.0).abs() < 1.0);
}

#[test]
fn with_a_latency_a_stop_is_at_the_command_in_force_and_a_safe_arm_stands_still() {
    let settings = format!("{LOCKSTEP}latency_ticks = 4\n{LIMITS}{FOLLOWS}");
    let (_runtime, mut bench) = Folder::new().serve(&Files::arm(1, 1.0), &settings, "");
    let mut positions = vec![0.0; 4];
    (0..10).for_each(|tick| positions.push(bench.step(&[positions[tick]]).answer().1[0]));
    bench.step(&[f32::NAN]);
    assert_eq!(bench.end(), Heard::safe(EpisodeOver, &[positions[11]]));

    // A second sensor dies while the arm moves, and the arm's own stays alive.
    let limits = "[actions]\nmin = [-500.0, -9.0]\nmax = [500.0, 9.0]\nmax_step = [20.0, 9.0]\nsafe = [{ follow = 'at0' }, 0.0]";
    let (_runtime, mut bench) =
        Folder::new().serve(&Files::arm(2, 1.0), &format!("{LOCKSTEP}latency_ticks = 4\n{limits}"), "");
    let mut positions = vec![0.0; 4];
    (0..40).for_each(|tick| {
        positions.push(bench.step(&[positions[tick], if tick < 10 { 0.0 } else { f32::NAN }]).answer().1[0])
    });
    assert!(
        positions[20] > 10.0 && positions[20..].iter().all(|&position| position == positions[20]),
        "{positions:?}"
    );
}

#[test]
fn no_plan_from_before_the_bench_moved_the_arm_is_played() {
    let folder = Folder::new();
    let settings = format!("{LOCKSTEP}planning = {{ every = 4, worker_ticks = 4 }}\n{LIMITS}{FOLLOWS}");
    let (runtime, mut bench) = folder.serve(&Files::arm(1, 1.0), &settings, "--record run.mcap");
    (0..6).for_each(|_| _ = bench.step(&[100.0]));
    assert_eq!(bench.greet().hear(), Heard::Accept);
    (6..12).for_each(|_| assert_step(&mut bench, &[400.0], Safe, &[400.0]));
    assert_step(&mut bench, &[400.0], Valid, &[401.0]);
    runtime.signal(Signal::TERM).wait().expect(0);
    assert_eq!(folder.json("replay run.mcap")["bit_exact"], true);
}

#[test]
fn an_action_follows_only_a_channel_in_its_own_unit() {
    let files = Files::arm(1, 0.0)
        .replacing("#observation", "units = ['m']")
        .replacing("#particle", "units = ['mm']");
    files.refuses(&format!("{LIMITS}{FOLLOWS}"), "to0 is in mm, so it cannot follow `at0`, which is in m");
}

#[test]
fn each_action_has_its_own_fallback() {
    let limits = "[actions]\nmin = [-500.0, 0.0, 0.0]\nmax = [500.0, 1.0, 9.0]\nmax_step = [20.0, 0.1, 9.0]\n\
                  safe = [{ follow = 'at0' }, 'hold', 0.5]";
    let (_runtime, mut bench) = Folder::new().serve(&Files::arm(3, 0.0), &format!("{LOCKSTEP}{limits}"), "");
    assert_step(&mut bench, &[250.0, 1.0, 7.0], Valid, &[250.0, 1.0, 7.0]);
    let (_, commanded) = bench.step(&[255.0, 0.0, 7.0]).answer();
    assert_close(&commanded, &[255.0, 0.9, 7.0], 1e-4);
    assert_eq!(bench.end(), Heard::safe(EpisodeOver, &[255.0, commanded[1], 0.5]));
    // The last episode's grip is not this one's.
    assert_eq!(bench.begin_next().step(&[10.0, f32::NAN, 7.0]), Heard::Pass(0));
    Files::arm(1, 0.0).refuses(&LIMITS.replace("[0.0]", "['stay']"), "a number, \"hold\" or");
}

#[test]
fn the_first_plan_starts_where_the_arm_rests_and_later_ones_go_on_from_it() {
    for (latency_ticks, every, worker_ticks, safe) in
        [(1, 6, 6, FOLLOWS), (1, 6, 3, FOLLOWS), (4, 1, 0, FOLLOWS), (3, 2, 2, FOLLOWS), (1, 6, 6, "")]
    {
        let planning = format!(
            "latency_ticks = {latency_ticks}\nplanning = {{ every = {every}, worker_ticks = {worker_ticks} }}\n"
        );
        let (_runtime, mut bench) =
            Folder::new().serve(&Files::arm(1, 1.0), &format!("{LOCKSTEP}{planning}{LIMITS}{safe}"), "");
        // The arm is wherever the command in force has put it.
        let mut positions = vec![0.0; latency_ticks];
        (0..30).for_each(|tick| positions.push(bench.step(&[positions[tick]]).answer().1[0]));
        let expected: Vec<_> = (1..=30usize).map(|tick| tick.saturating_sub(worker_ticks) as f32).collect();
        assert_close(&positions[latency_ticks..], &expected, 1e-4);
    }
}

#[test]
fn a_command_never_stands_in_for_a_missing_measurement() {
    let files = Files::arm(1, 10.0).replacing("to0", "at0").replacing("to0", "at0");
    let (_runtime, mut bench) = Folder::new().serve(&files, &format!("{LOCKSTEP}{LIMITS}"), "");
    assert_step(&mut bench, &[0.0], Valid, &[10.0]);
    (0..4).for_each(|_| assert_step(&mut bench, &[f32::NAN], Status::Imputed, &[10.0]));
    assert_step(&mut bench, &[f32::NAN], Safe, &[0.0]);
}

#[test]
fn no_policy_acts_before_its_first_real_sample() {
    let settings = format!(
        "{LOCKSTEP}latency_ticks = 10\n[actions]\nmin = [-0.6]\nmax = [0.6]\nmax_step = [1.2]\nsafe = [0.0]"
    );
    let (_runtime, mut bench) = Folder::new().serve(&Files::shipped("spill-regulate"), &settings, "");
    (0..20).for_each(|_| assert_step(&mut bench, &[f32::NAN; 2], Safe, &[0.0]));
    assert_eq!(bench.step(&[1.0, 0.0]).answer().0, Valid);
}

#[test]
fn an_output_that_is_clipped_to_its_limit_has_not_diverged() {
    let folder = Folder::new();
    folder.write("rails.csv", "level\n1000\n1000\n-1000\n-1000\n");
    for index in 1..=12 {
        let (min, max) = (-0.37 * index as f32, 0.11 + 1.3 * index as f32);
        let range = format!(
            "min = [{min}]\nmax = [{max}]\nmean = [{}]\nscale = [{}]",
            min.midpoint(max),
            (max - min) / 2.0
        );
        let files = Files::of(linear(1, 0.0, 1.0, 0.0)).without_update().replacing("#particle", &range);
        files
            .replacing("#update", "[flow]\npredicts = 'sample'\nclip_sample = 1.0")
            .write(&folder.path("model"));
        assert_eq!(number(&folder.json("forecast model rails.csv"), "/counters/resets"), 0.0, "{range}");
    }
}

#[test]
fn an_engine_that_keeps_failing_is_not_let_back_in_until_the_next_episode() {
    for (safety, stops) in [("", 3), ("safety.max_stops = 1\n", 1)] {
        let folder = Folder::new();
        let settings = format!("{LOCKSTEP}{safety}safety.give_up_ms = 600000\n{LIMITS}");
        let (runtime, mut bench) =
            folder.serve(&Files::arm(1, 1.0), &settings, "--fault engine-error=0.05 --record run.mcap");
        for _ in 0..2 {
            let is_playing =
                |heard: Heard| heard != Heard::safe(EngineFailed, &[0.0]) && heard.answer().0.is_trusted();
            let playing: Vec<_> = (0..600).map(|_| is_playing(bench.step(&[5.0]))).collect();
            assert_eq!(playing.windows(2).filter(|pair| pair[0] && !pair[1]).count(), stops);
            bench.end();
            bench.begin_next();
        }
        assert_eq!(number(&runtime.signal(Signal::TERM).wait().expect(0), "/counters/latched_episodes"), 2.0);
        assert_eq!(folder.json("replay run.mcap")["bit_exact"], true);
    }
}
