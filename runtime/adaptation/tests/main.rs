//! The correction and the alarm, on a plant whose exact forecast is known.

mod support;

use sbfm_adaptation::{Adaptation, State};
use sbfm_math::summary::Summary;
use support::{HORIZON, Loop, MATCHED, Plant, design};

const SEEDS: std::ops::Range<u64> = 0..4;

fn settled(particles: usize, seed: u64) -> Loop {
    let mut the_loop = Loop::new(design(true), particles, seed);
    the_loop.run(4000);
    the_loop
}

#[test]
fn a_model_that_is_right_is_left_alone_and_raises_no_alarm() {
    for seed in SEEDS {
        let mut the_loop = Loop::new(design(true), 200, seed);
        assert_eq!(the_loop.run(6 * HORIZON).changed_ticks, 0, "seed {seed}");
        let scores = the_loop.run(20_000);
        assert!(
            (scores.error_ratio - 1.0).abs() < 0.003 && (scores.coverage - 0.9).abs() < 0.012,
            "{scores:?}"
        );
        assert_eq!(scores.alarm_ticks, 0);
    }
}

#[test]
fn a_step_in_the_level_is_followed_within_a_few_horizons() {
    for (seed, level) in SEEDS.zip([15.0, -40.0, 300.0, 1e4]) {
        let mut the_loop = settled(20, seed);
        let before = the_loop.run(2000).error;
        the_loop.plant.level = level;
        the_loop.run(6 * HORIZON);
        let (soon, _, later) = (the_loop.run(200), the_loop.run(300), the_loop.run(2000));
        assert!(soon.error_ratio < 0.4 && soon.coverage > 0.85, "{level}: {soon:?}");
        assert!(
            later.error < 1.12 * before && (0.86..0.94).contains(&later.coverage),
            "{level}: {later:?} {before}"
        );
    }
}

#[test]
fn a_louder_or_quieter_plant_gets_a_band_of_its_own_width() {
    for (seed, scale) in SEEDS.zip([0.05, 0.4, 3.0, 50.0]) {
        let mut the_loop = settled(20, seed);
        the_loop.plant.scale = scale;
        the_loop.run(12 * HORIZON);
        let scores = the_loop.run(2000);
        assert!((0.86..0.95).contains(&scores.coverage), "{scale}: {scores:?}");
    }
}

#[test]
fn another_gain_and_a_ripple_are_learnt_from_the_context() {
    // The errors of the exact forecasts are 0.8 for white noise, and 1.58 for the matched plant.
    for (plant, most_error) in
        [(Plant { memory: 0.0, ..MATCHED }, 0.83), (Plant { ripple: 4.0, ..MATCHED }, 1.9)]
    {
        let mut the_loop = Loop::new(design(true), 20, 1);
        the_loop.plant = plant;
        the_loop.run(3000);
        let scores = the_loop.run(3000);
        assert!(scores.error < most_error && scores.error_ratio < 0.85, "{scores:?}");
        assert!((0.87..0.93).contains(&scores.coverage), "{scores:?}");
    }
}

#[test]
fn trouble_that_comes_in_bursts_is_covered_in_the_long_run() {
    let mut the_loop = settled(20, 0);
    let mut round = || {
        [(40.0, 20), (1.4, 380)].map(|(scale, ticks)| {
            the_loop.plant.scale = scale;
            the_loop.run(ticks).coverage * ticks as f32 / 400.0
        })
    };
    let coverage = (0..30).flat_map(|_| round()).skip(30).sum::<f32>() / 15.0;
    assert!((0.85..0.95).contains(&coverage), "{coverage}");
}

#[test]
fn the_tails_grow_to_hold_rare_kicks_but_not_one_step() {
    let [matched, stepped, kicked] =
        [MATCHED, Plant { level: 300.0, ..MATCHED }, Plant { kick: 40.0, ..MATCHED }].map(|plant| {
            let mut the_loop = Loop::new(design(true), 1000, 0);
            the_loop.run(1000);
            (the_loop.plant, the_loop.has_slack) = (plant, false);
            the_loop.run(4000);
            let scores = the_loop.run(8000);
            let ((particles, rows), mut summary) = (the_loop.corrected(), Summary::new(1000, HORIZON));
            summary.update(particles);
            assert_eq!(summary.extremes(), (rows[4], rows[5]));
            scores
        });
    assert!(matched.outside < 0.004 && stepped.range < 1.2 * matched.range, "{matched:?} {stepped:?}");
    assert!(kicked.outside < 0.006 && (0.87..0.93).contains(&kicked.coverage), "{kicked:?}");
}

#[test]
fn a_sensor_that_often_sticks_at_a_rail_leaves_the_tails_alone() {
    for (rail, ticks) in [(200.0, 100), (200.0, 12), (1e4, 100), (1e4, 12)] {
        let mut the_loop = Loop::new(design(true), 400, 0);
        let before = the_loop.run(1000).range;
        the_loop.run_with_sensor(3000, |tick, truth| if tick % 500 < ticks { rail } else { truth });
        the_loop.run(1000);
        let after = the_loop.run(500).range;
        assert!(after < 1.1 * before, "{rail} for {ticks} ticks: {after} {before}");
    }
}

#[test]
fn a_single_particle_is_shifted_too() {
    let mut the_loop = settled(1, 0);
    the_loop.plant.level = 100.0;
    the_loop.run(500);
    assert!(the_loop.run(1000).error < 2.6 && the_loop.adaptation.standing(0).coverage.is_none());
}

#[test]
fn missing_wild_and_stuck_samples_leave_no_lasting_harm() {
    type Sensor = fn(usize, f32) -> f32;
    let sensors: [(&str, Sensor); 5] = [
        ("sometimes missing", |tick, truth| if tick % 3 == 0 { f32::NAN } else { truth }),
        ("dead", |_, _| f32::INFINITY),
        ("spikes", |tick, truth| if tick % 97 == 5 { 1e30 } else { truth }),
        ("a burst", |tick, truth| if (100..130).contains(&tick) { -1e4 * truth } else { truth }),
        ("stuck", |_, _| 7.0),
    ];
    for (name, sensor) in sensors {
        let [healthy, troubled] = [None, Some(sensor)].map(|sensor| {
            let mut the_loop = Loop::new(design(true), 20, 2);
            the_loop.plant.ripple = 4.0;
            the_loop.run(5000);
            the_loop.run_with_sensor(600, sensor.unwrap_or(|_, truth| truth));
            the_loop.run(10 * HORIZON);
            the_loop.run(500)
        });
        assert!(troubled.error < 1.08 * healthy.error, "{name}: {troubled:?} {healthy:?}");
        assert!((troubled.coverage - healthy.coverage).abs() < 0.05, "{name}: {troubled:?} {healthy:?}");
    }
}

#[test]
fn a_wild_sample_among_the_first_does_not_stop_the_learning() {
    for glitch_tick in [0, 5, 14, 31, 32, 40] {
        let mut the_loop = Loop::new(design(true), 20, 2);
        the_loop.plant.ripple = 4.0;
        the_loop.run_with_sensor(2000, |tick, truth| if tick == glitch_tick { 9999.0 } else { truth });
        let scores = the_loop.run(2000);
        assert!(scores.error_ratio < 0.62 && scores.alarm_ticks == 0, "{glitch_tick}: {scores:?}");
    }
}

#[test]
fn a_stuck_sensor_is_scored_and_a_dead_one_has_no_standing() {
    let mut the_loop = settled(20, 0);
    the_loop.run_with_sensor(1000, |_, _| 50.0);
    let stuck = the_loop.adaptation.standing(0);
    assert!(stuck.alarm && stuck.skill_over_persistence < Some(0.0), "{stuck}");
    the_loop.run_with_sensor(100, |_, _| f32::NAN);
    assert!(the_loop.adaptation.standing(0).coverage.is_none() && the_loop.adaptation.alarms().count() == 0);
}

#[test]
fn an_exact_model_of_a_random_walk_is_not_made_worse() {
    for seed in 0..6 {
        let mut the_loop = Loop::new(design(true), 20, seed);
        (the_loop.plant.memory, the_loop.model_memory) = (1.0, 1.0);
        let scores = the_loop.run(8000);
        assert!(scores.error_ratio < 1.015 && scores.alarm_ticks == 0, "{seed}: {scores:?}");
    }
}

#[test]
fn lost_skill_raises_an_alarm_that_clears_by_itself() {
    for learns in [false, true] {
        let mut the_loop = Loop::new(design(learns), 20, 3);
        assert_eq!(the_loop.run(3000).alarm_ticks, 0);
        let standing = the_loop.adaptation.standing(0);
        assert!((0.82..0.96).contains(&standing.coverage.unwrap()) && standing.outside_training == Some(0.0));
        assert!(
            standing.skill_over_persistence > Some(0.05) && standing.skill_over_climatology > Some(0.02),
            "{standing}"
        );

        the_loop.plant.level = 30.0;
        let lost = the_loop.run(1000);
        assert!(the_loop.adaptation.standing(0).outside_training > Some(0.99));
        // The correction wins the skill back by itself. Without it, the plant must come back.
        assert!(
            if learns { lost.alarm_ticks < 500 } else { lost.alarm_ticks > 800 && lost.changed_ticks == 0 },
            "{lost:?}"
        );
        the_loop.plant.level = if learns { 30.0 } else { 0.0 };
        the_loop.run(1200);
        assert_eq!(the_loop.run(1000).alarm_ticks, 0, "{learns}");
    }
}

#[test]
fn the_answers_depend_on_neither_the_slack_nor_a_restore() {
    let [plain, hurried, restored] = [0, 1, 2].map(|variant| {
        let mut the_loop = Loop::new(design(true), 20, 0);
        (the_loop.plant, the_loop.has_slack) = (Plant { level: 5.0, ripple: 3.0, ..MATCHED }, variant == 0);
        for _ in 0..7 {
            the_loop.run(111);
            the_loop.adaptation.begin();
        }
        if variant == 2 {
            let mut saved = Vec::new();
            the_loop.adaptation.save(&mut saved);
            the_loop.adaptation = Adaptation::new(design(true), 20);
            assert!(!saved.iter().any(|value| value.is_infinite()) && the_loop.adaptation.restore(&saved));
        }
        assert_eq!(the_loop.run(500).changed_ticks, 500);
        the_loop.answers
    });
    assert!(plain == hurried && plain == restored);
}

#[test]
fn a_damaged_state_causes_no_panic() {
    for value in [f32::NAN, -3.0, 1e30, 0.5] {
        let mut the_loop = Loop::new(design(true), 20, 0);
        let len = the_loop.adaptation.saved_len();
        assert!(the_loop.adaptation.restore(&vec![value; len]) && !the_loop.adaptation.restore(&[]));
        the_loop.run(100);
        assert_eq!(the_loop.answers.len(), 100);
    }
}

#[test]
fn the_corrected_summary_is_that_of_the_corrected_particles() {
    let mut the_loop = Loop::new(design(true), 20, 0);
    (the_loop.plant, the_loop.has_slack) = (Plant { level: 9.0, scale: 3.0, ..MATCHED }, false);
    assert!(the_loop.run(1000).changed_ticks > 900);
    let ((particles, rows), mut summary) = (the_loop.corrected(), Summary::new(20, HORIZON));
    summary.update(particles);
    for (found, expected) in rows.into_iter().flatten().zip(summary.rows().into_iter().flatten()) {
        assert!((found - expected).abs() < 1e-3, "{found} {expected}");
    }
}

#[test]
fn an_implausible_sample_is_a_glitch_until_it_lasts() {
    let mut design = design(true);
    design.inputs[0].plausible = Some(-100.0..=100.0);
    let mut adaptation = Adaptation::new(design, 1);
    let samples = [1.0, 500.0, 2.0, 500.0, 501.0, 502.0, 503.0, 504.0, 3.0, 505.0];
    let is_believed = samples.map(|sample| adaptation.observe(0, &[sample], |_, _| ())[0] == sample);
    assert_eq!(is_believed, [true, false, true, false, false, false, false, true, true, true]);
}
