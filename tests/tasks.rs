//! The shipped models of the paper's other tasks keep their promises, on episodes that they were not trained on.

use std::fs::File;

use ndarray::Array3;
use ndarray_npy::NpzWriter;
use serde_json::Value;

use crate::support::{
    binary::{Folder, number},
    bundles::trained,
};

/// With no particle ever reset, and with one call unless `options` say otherwise.
fn eval(task: &str, options: &str) -> Value {
    let report = Folder::new().json(&format!("eval {task} --bundle {} --seed 91 {options}", trained(task)));
    assert!(report["nfe"] == 1 || options.contains("--method") || options.contains("--steps"), "{report}");
    assert!(report["counters"]["resets"].as_u64().is_none_or(|resets| resets == 0), "{report}");
    report["scores"].clone()
}

#[test]
fn the_burgers_model_is_sharp_and_calibrated() {
    let ours = eval("burgers", "--episodes 1000");
    assert!(number(&ours, "/energy") <= 0.11 && number(&ours, "/coverage_error") <= 0.03, "{ours}");
}

#[test]
fn burgers_is_scored_on_six_whole_windows() {
    let folder = Folder::new();
    folder.json("simulate burgers --episodes 1 --seed 92 --out u.npz");
    let u = folder.array("u.npz", "observation");
    let errors =
        (0..6).flat_map(|last| (1..=10).map(move |lead| (last, last + lead))).map(|(last, later)| {
            (&u.slice(ndarray::s![0, later, ..]) - &u.slice(ndarray::s![0, last, ..])).abs().mean().unwrap()
        });
    let report = folder.json("eval burgers --method persistence --episodes 1 --seed 92");
    assert!(
        (number(&report, "/scores/energy") - f64::from(errors.sum::<f32>()) / 60.0).abs() < 1e-5,
        "{report}"
    );
}

#[test]
fn the_walk_model_is_as_near_the_law_as_the_whole_prior_in_one_step_or_three() {
    let [exact, prior, one, three] = ["--method exact", "--method prior", "", "--steps 3"]
        .map(|options| number(&eval("walk", &format!("--episodes 100 {options}")), "/wasserstein_later"));
    assert!(exact < one && exact < three && one <= prior && three <= prior, "{exact} {prior} {one} {three}");
}

#[test]
fn the_lorenz_model_is_within_a_decibel_of_the_extended_filter_and_knows_its_error() {
    for level_db in [-10, 0, 10, 20] {
        let [ours, extended] = ["", "--method extended-kalman"].map(|method| {
            eval("lorenz", &format!("--episodes 200 --set plant.level_db={level_db} {method}"))
        });
        let error = number(&ours, "/mse");
        assert!(10.0 * (error / number(&extended, "/mse")).log10() < 1.0, "{level_db}: {ours}\n{extended}");
        assert!((0.8..1.25).contains(&(number(&ours, "/variance") / error)), "{level_db}: {ours}");
    }
}

#[test]
fn the_lorenz_model_keeps_its_track_far_past_an_episodes_end() {
    let [ours, measured] = ["", "--method measurement"]
        .map(|method| number(&eval("lorenz", &format!("--episodes 2 --ticks 10000 {method}")), "/mse_db"));
    assert!(ours < measured - 8.0, "{ours} {measured}");
}

fn require_nine_tenths_of_the_follower(task: &str) {
    let [ours, follower] =
        ["", "--method expert"].map(|method| eval(task, &format!("--episodes 200 {method}")));
    assert!(number(&ours, "/return") > 0.9 * number(&follower, "/return"), "{ours}\n{follower}");
}

#[test]
fn the_maze_medium_model_keeps_up_with_the_follower() {
    require_nine_tenths_of_the_follower("maze-medium");
}

#[test]
fn the_maze_large_model_keeps_up_with_the_follower() {
    require_nine_tenths_of_the_follower("maze-large");
}

#[test]
fn a_peer_or_a_bundle_of_another_plant_is_refused() {
    let folder = Folder::new();
    folder.refuses("eval walk --method extended-kalman", &["made for another plant"]);
    folder.refuses("eval lorenz --method seasonal-climatology", &["made for another plant"]);
    folder.refuses("eval lorenz --set plant.level_db=-50", &["`level_db` must be from"]);
    folder.refuses("eval lorenz --bundle walk", &["does not suit the plant"]);
}

#[test]
fn the_weather_says_that_it_needs_its_data_and_forecasts_a_made_up_calm() {
    let folder = Folder::new();
    folder.refuses("eval weather", &["not shipped", "plant.file"]);
    let calm = Array3::from_shape_fn([2920, 25, 53], |(_, row, _)| 25_800 + 170 * row as i16);
    let mut out = NpzWriter::new(File::create(folder.path("calm.npz")).unwrap());
    out.add_array("air_centikelvin", &calm).unwrap();
    out.finish().unwrap();
    folder.refuses("eval weather --set plant.file=calm.npz --method climatology", &["needs other episodes"]);
    let report = folder.json("eval weather --set plant.file=calm.npz --episodes 2");
    assert!(number(&report, "/scores/rmse") < 5.0 && report["counters"]["resets"] == 0, "{report}");
}

#[test]
#[ignore = "needs SBFM_REFERENCE_DIR, and the weather's file in the folder `data` beside it"]
fn conformance_the_weather_model_beats_both_ensembles_and_matches_the_whole_prior() {
    let file = format!("{}/../data/ncep_air_2013_2014.npz", std::env::var("SBFM_REFERENCE_DIR").unwrap());
    let [ours, prior, persistent, seasonal] =
        ["", "--method prior", "--method persistence-ensemble", "--method seasonal-climatology"]
            .map(|method| number(&eval("weather", &format!("--set plant.file={file} {method}")), "/energy"));
    assert!(ours <= prior && ours < persistent && ours < seasonal, "{ours} {prior} {persistent} {seasonal}");
}
