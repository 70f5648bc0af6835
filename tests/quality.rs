//! The shipped model keeps its promises, on episodes that it was not trained on.

use crate::support::{
    binary::{Folder, number},
    bundles::trained,
};

#[test]
fn one_call_a_tick_is_near_the_exact_posterior_calibrated_and_steady() {
    let (folder, bundle) = (Folder::new(), trained("spill"));
    let [ours, exact] = ["sbfm", "exact"].map(|method| {
        folder.json(&format!("eval spill --bundle {bundle} --method {method} --episodes 400 --seed 77"))
    });
    let ratio = |score| number(&ours, score) / number(&exact, score);
    assert_eq!(ours["nfe"], 1);
    assert!((0.98..1.02).contains(&ratio("/scores/energy")), "{ours}\n{exact}");
    assert!(number(&ours, "/scores/coverage_error") < 0.02 && ratio("/scores/jump") < 0.5, "{ours}\n{exact}");
    assert_eq!(number(&ours, "/counters/resets"), 0.0);
}

#[test]
fn it_beats_the_twenty_step_prior_and_the_plain_baselines() {
    let (folder, bundle) = (Folder::new(), trained("spill"));
    let eval = |method| {
        folder.json(&format!("eval spill --bundle {bundle} --method {method} --episodes 60 --seed 78"))
    };
    let (ours, prior) = (eval("sbfm"), eval("prior"));
    assert_eq!(prior["nfe"], 20);
    for other in [prior, eval("climatology"), eval("persistence")] {
        assert!(number(&ours, "/scores/energy") < number(&other, "/scores/energy"), "{ours}\n{other}");
    }
}

#[test]
fn the_last_tick_of_a_spill_still_has_a_sound_forecast() {
    let folder = Folder::new();
    folder.json("simulate spill --episodes 60 --seed 79 --out spills.npz");
    folder.json(&format!("forecast {} spills.npz --every 429 --out particles.npz", trained("spill")));
    let (spills, particles) =
        (folder.array("spills.npz", "observation").ln(), folder.array("particles.npz", "particles").ln());
    assert_eq!(particles.shape(), [60, 2, 20, 300, 1]);
    let last = particles.slice(ndarray::s![.., 1, .., .., 0]);
    assert!(
        (last.mean().unwrap() - spills.mean().unwrap()).abs() < 0.1
            && (last.std(0.0) / spills.std(0.0) - 1.0).abs() < 0.1
    );
}

#[test]
#[ignore = "takes two minutes"]
fn slow_a_million_ticks_do_not_diverge_in_spills_or_in_one_run() {
    for size in ["--episodes 2326", "--episodes 1 --ticks 1000000"] {
        let report =
            Folder::new().json(&format!("eval spill --bundle {} {size} --seed 80", trained("spill")));
        assert!(number(&report, "/ticks") >= 1e6 && number(&report, "/counters/resets") == 0.0, "{report}");
        assert_eq!(report["counters"]["alarms"], 0);
        assert!(number(&report, "/scores/coverage_error") < 0.02, "{report}");
    }
}
