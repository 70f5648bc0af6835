//! The online correction, through the commands and the library. `runtime/adaptation/tests` has its arithmetic.

use std::fs;

use sbfm_engine::allocator;
use sbfm_runtime::filter::{Filter, Status};

use crate::support::{
    binary::{Folder, number},
    bundles::{Files, assert_close, sample, trained},
};

const MOVED: &str = "--set plant.mains_hz=44.0 --set plant.disturbance_scale=0.4 --set plant.setpoint=1.5 \
    --set plant.kp=0.3 --set plant.kd=0.2";

/// A folder whose `model` forecasts `log.csv` badly, and whose `loop.toml` has these settings.
fn with_a_wrong_model(ticks: u32, settings: &str) -> Folder {
    let (folder, rows) = (Folder::new(), (0..ticks).map(|tick| format!("{}\n", 40.0 + 3.0 * sample(tick))));
    folder.write_loop(&Files::tracking(), &format!("period_us = 1000\n{settings}"));
    folder.write("log.csv", format!("level\n{}", rows.collect::<String>()));
    folder
}

#[test]
fn on_a_machine_that_differs_in_all_ways_the_spill_is_near_the_exact_posterior() {
    let eval = |options: &str| {
        let bundle = trained("spill");
        Folder::new()
            .json(&format!("eval spill --bundle {bundle} --episodes 200 --seed 81 {MOVED} {options}"))
    };
    let [ours, own, exact] = ["", "--set adaptation.on=false", "--method exact"].map(eval);
    let ratio = |report| number(report, "/scores/energy") / number(&exact, "/scores/energy");
    assert!(ratio(&ours) < 1.06 && ratio(&own) > 1.1, "{ours}\n{own}\n{exact}");
    assert!(
        number(&ours, "/scores/coverage_error") < 0.03 && ours["counters"]["invalid_answers"] == 0,
        "{ours}"
    );
}

#[test]
fn no_shipped_forecaster_is_made_worse_on_its_own_plant() {
    for words in ["walk --episodes 300", "walk --episodes 150 --particles 20", "burgers --episodes 200"] {
        let [corrected, own] =
            ["true", "false"].map(|on| Folder::new().json(&format!("eval {words} --set adaptation.on={on}")));
        assert!(
            number(&corrected, "/scores/energy") < 1.01 * number(&own, "/scores/energy"),
            "{corrected}\n{own}"
        );
        assert_eq!(corrected["counters"]["alarms"], 0, "{words}");
    }
}

#[test]
fn many_short_episodes_replay_bit_for_bit_and_teach_a_replay_the_same() {
    let (folder, rows) =
        (with_a_wrong_model(0, ""), (0..3000).map(|tick| format!("{},{}\n", tick / 50, 9.0 + sample(tick))));
    folder.write("log.csv", format!("episode,level\n{}", rows.collect::<String>()));
    folder.json("forecast model log.csv --record run.mcap --save-bundle learnt");
    assert_eq!(folder.json("replay run.mcap --save-bundle replayed")["bit_exact"], true);
    let [learnt, replayed] =
        ["learnt", "replayed"].map(|it| fs::read(folder.path(it).join("adaptation.f32")).unwrap());
    assert!(learnt == replayed);
}

#[test]
fn the_spills_models_do_not_depend_on_the_intensitys_scale() {
    let folder = Folder::new();
    folder.json("simulate spill --episodes 3 --seed 82 --out spills.npz");
    let spills = folder.array("spills.npz", "observation");
    let answers = |name: &str, settings: &str, factor: f32| {
        let (mut filter, mut found) =
            (Filter::new(Files::shipped(name).setup(settings)).unwrap(), Vec::new());
        for spill in spills.outer_iter() {
            filter.begin().unwrap();
            for intensity in spill {
                let sample = [factor * intensity, 0.1];
                let answer = filter.step(&sample[..filter.setup().terms.sample_values]).unwrap().unwrap();
                assert_eq!(answer.status, Status::Valid);
                found
                    .extend(answer.forecast.iter().map(|value| value / factor).chain(answer.actions.clone()));
            }
        }
        found
    };
    let regulator = "latency_ticks = 10\nparticles = 1\nanswers.statistics = []\n\
        actions = { min = [-0.6], max = [0.6], max_step = [1.2], safe = [0.0] }";
    for (name, settings) in [("spill", ""), ("spill-regulate", regulator)] {
        let settings = format!("period_us = 100\nengine = 'tract'\n{settings}");
        for factor in [1e-6, 2.3e9] {
            assert_close(&answers(name, &settings, factor), &answers(name, &settings, 1.0), 5e-3);
        }
    }
}

#[test]
fn a_corrected_run_replays_bit_for_bit_from_each_of_its_files() {
    let folder = with_a_wrong_model(12_000, "recording = { file_mb = 1, keyframe_ticks = 97 }");
    let corrected = folder.json("eval loop.toml --play log.csv --record run.mcap");
    let own = folder.json("eval loop.toml --play log.csv --set adaptation.on=false --record own.mcap");
    assert!(
        number(&corrected, "/scores/energy") < 0.1 * number(&own, "/scores/energy"),
        "{corrected}\n{own}"
    );
    fs::copy(folder.path("run.0001.mcap"), folder.path("later.mcap")).unwrap();
    for file in ["run.mcap", "later.mcap", "own.mcap"] {
        assert_eq!(folder.json(&format!("replay {file}"))["bit_exact"], true, "{file}");
    }
    let report = folder.json("report run.mcap --out run.html");
    assert!(number(&report, "/particle_scores/energy") < 0.2 * number(&own, "/scores/energy"), "{report}");
    assert!(!report["notes"].to_string().contains("differ"), "{report}");
}

/// Another engine rounds otherwise, and what is learnt must not make more of that.
fn replays_on_tract(engine: &str) {
    let folder = with_a_wrong_model(500, "answers.leads = [1, 12]");
    let report = folder
        .json(&format!("eval loop.toml --play log.csv --warm-up 300 --engine {engine} --record run.mcap"));
    assert!(number(&report, "/scores/rmse") < 2.0, "{report}");
    assert_eq!(folder.json("replay run.mcap --engine tract")["passed"], true);
}

#[test]
#[ignore = "needs ONNX Runtime"]
fn ort_corrects_as_tract_does() {
    replays_on_tract("ort-cpu");
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_summaries_are_corrected_as_tracts_are() {
    replays_on_tract("cuda");
}

#[test]
fn plans_from_a_worker_are_corrected_too() {
    let folder = with_a_wrong_model(1500, "pacing = 'lockstep'\nplanning = { every = 3, worker_ticks = 2 }");
    let [corrected, own] = ["true --record run.mcap", "false"]
        .map(|on| folder.json(&format!("demo loop.toml --play log.csv --set adaptation.on={on}")));
    assert!(number(&corrected, "/scores/rmse") < 0.4 * number(&own, "/scores/rmse"), "{corrected}\n{own}");
    assert!(
        corrected["allocations"] == 0 && folder.json("replay run.mcap")["bit_exact"] == true,
        "{corrected}"
    );
}

#[test]
fn a_corrected_step_and_its_particles_take_no_memory() {
    let mut filter =
        Filter::new(Files::tracking().setup("engine = 'tract'\nanswers.quantiles = [0.25]")).unwrap();
    filter.begin().unwrap();
    let (calls, mut median) = (allocator::system_calls(), 0.0);
    for tick in 0..600 {
        median = filter.step(&[40.0 + sample(tick)]).unwrap().unwrap().forecast[2];
        assert!(filter.particles().is_some());
    }
    assert!(allocator::system_calls() == calls && (median - 40.0 - sample(600)).abs() < 0.3, "{median}");
}

#[test]
fn a_saved_bundle_starts_where_the_last_run_ended() {
    let folder = with_a_wrong_model(1500, "");
    let start: Vec<_> =
        fs::read_to_string(folder.path("log.csv")).unwrap().lines().take(30).map(str::to_owned).collect();
    folder.write("start.csv", start.join("\n"));
    let energy = |words: &str| {
        number(&folder.json(&format!("forecast {words} start.csv --warm-up 8")), "/scores/energy")
    };
    folder.json("forecast model log.csv --save-bundle learnt --record run.mcap");
    assert!(energy("learnt") < 0.1 * energy("model"));
    assert_eq!(energy("learnt --set adaptation.on=false"), energy("model --set adaptation.on=false"));

    folder.json("replay run.mcap --save-bundle replayed");
    folder.json("forecast learnt log.csv --save-bundle learnt --record second.mcap");
    assert!(energy("replayed") < 0.1 * energy("model") && energy("learnt") < 0.1 * energy("model"));
    assert_eq!(folder.json("replay second.mcap")["bit_exact"], true);

    let manifest = fs::read(folder.path("learnt/model.toml")).unwrap();
    folder.refuses("forecast model log.csv --save-bundle learnt", &["holds other files", "--overwrite"]);
    folder
        .refuses("forecast model log.csv --save-bundle new --set adaptation.on=false", &["nothing to save"]);
    folder.refuses("run pusht --save-bundle new", &["nothing to save"]);
    assert!(fs::read(folder.path("learnt/model.toml")).unwrap() == manifest && !folder.path("new").exists());
    folder
        .write("learnt/adaptation.f32", [0; 12])
        .refuses("forecast learnt log.csv", &["adaptation.f32", "not learnt with"]);
}

#[test]
fn one_channels_trouble_does_not_blank_the_other() {
    for (padding, dead) in [("zeros", 50..150), ("repeat", 0..150)] {
        let files = Files::tracking_two().replacing("#observation", &format!("padding = '{padding}'"));
        let mut filter = Filter::new(files.setup("engine = 'tract'")).unwrap();
        filter.begin().unwrap();
        for tick in 0..200 {
            let flow = if dead.contains(&tick) { f32::NAN } else { 2.0 * sample(tick) };
            let answer = filter.step(&[sample(tick), flow]).unwrap().unwrap().clone();
            let (is_blind, is_dead) = (dead.contains(&tick) && tick >= dead.start + 4, dead.contains(&tick));
            if padding == "zeros" || tick > 4 {
                assert_eq!(
                    answer.status,
                    if is_dead { Status::Imputed } else { Status::Valid },
                    "{padding} {tick}"
                );
                for values in [&answer.forecast[3..5], &filter.particles().unwrap()[..2]] {
                    assert!(
                        values[0].is_finite() && values[1].is_nan() == is_blind,
                        "{padding} {tick}: {values:?}"
                    );
                }
            }
        }
        let statuses = [(); 5].map(|()| filter.step(&[f32::NAN; 2]).unwrap().unwrap().status);
        assert_eq!(statuses[3..], [Status::Imputed, Status::Invalid]);
    }
}

#[test]
fn an_answer_that_lacks_a_channel_is_never_valid() {
    for planning in ["every = 3", "every = 3, worker_ticks = 2"] {
        for dead in [20..40, 20..41, 20..42] {
            let settings = format!("engine = 'tract'\nplanning = {{ {planning} }}");
            let (mut filter, mut lacked) = (Filter::new(Files::tracking_two().setup(&settings)).unwrap(), 0);
            filter.begin().unwrap();
            for tick in 0..60 {
                let flow = if dead.contains(&tick) { f32::NAN } else { 2.0 * sample(tick) };
                let answer = filter.step(&[sample(tick), flow]).unwrap().unwrap();
                let lacks = answer.forecast.iter().any(|value| value.is_nan());
                assert!(!(lacks && answer.status == Status::Valid), "{planning}, {dead:?}: {tick}");
                lacked += u32::from(lacks && tick >= dead.end);
            }
            assert!(
                lacked <= 4 && (lacked >= 2 || planning == "every = 3"),
                "{planning}, {dead:?}: {lacked}"
            );
        }
    }
}

#[test]
fn a_sample_far_outside_the_range_of_training_is_a_glitch_only_until_it_lasts() {
    let files = Files::tracking().replacing("#update", "[trained]\nrange = { level = [0.0, 2.0] }");
    let mut filter = Filter::new(files.setup("engine = 'tract'")).unwrap();
    filter.begin().unwrap();
    let samples = [1.0, 9.0, 900.0, 1.1, 500.0, 501.0, 502.0, 503.0, 504.0, 505.0];
    let is_valid = samples.map(|level| filter.step(&[level]).unwrap().unwrap().status == Status::Valid);
    assert_eq!(is_valid, [true, true, false, true, false, false, false, false, true, true]);
    assert!((filter.standings().next().unwrap().outside_training.unwrap() - 0.6).abs() < 1e-6);
}

/// One step of the prior gives particles that have nearly collapsed on most ticks, but not on all.
#[test]
fn widening_a_collapsed_band_of_logarithms_makes_no_wild_forecast() {
    let scores = |on: bool| {
        let words =
            format!("eval spill --episodes 100 --seed 1 --method prior --steps 1 --set adaptation.on={on}");
        Folder::new().json(&words)["scores"].clone()
    };
    let (own, corrected) = (scores(false), scores(true));
    assert!(number(&own, "/coverage_90") < 0.2 && number(&corrected, "/coverage_90") > 0.8, "{corrected}");
    assert!(number(&corrected, "/energy") < number(&own, "/energy"), "{corrected}");
    assert!(number(&corrected, "/rmse") < 2.0 * number(&own, "/rmse"), "{corrected}");
}
