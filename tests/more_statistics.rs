//! Any quantile, and the chance of passing a limit.

use sbfm_runtime::filter::Filter;

use crate::support::{
    binary::Folder,
    bundles::{Files, assert_close, sample},
};

const ASKED: &str = "engine = 'tract'\nparticles = 99\n\
    answers = { statistics = ['mean'], quantiles = [0.01, 0.755], above = { flow = 31.2 }, below = { level = 0.9 } }";

#[test]
fn they_are_those_of_the_corrected_particles() {
    let mut filter = Filter::new(Files::tracking_two().setup(ASKED)).unwrap();
    let terms = &filter.setup().terms;
    assert!(terms.statistic_names().eq(["mean", "q01", "q75.5", "above", "below"]) && terms.leads == [1, 12]);
    filter.begin().unwrap();
    let mut has_had_doubt = [false; 2];
    for tick in 0..400 {
        let found = filter.step(&[sample(tick), 30.0 + sample(3 * tick)]).unwrap().unwrap().forecast.clone();
        let paths = || filter.particles().unwrap().chunks(24);
        let expected = [(1, 0), (1, 1), (12, 0), (12, 1)].map(|(lead, channel)| {
            let mut values: Vec<_> = paths().map(|path| path[2 * (lead - 1) + channel]).collect();
            values.sort_by(f32::total_cmp);
            let chance = |own: usize, passes: fn(&f32) -> bool| {
                let has_passed =
                    |path: &&[f32]| own == channel && path[channel..2 * lead].iter().step_by(2).any(passes);
                paths().filter(has_passed).count() as f32 / 99.0
            };
            let mean = values.iter().sum::<f32>() / 99.0;
            [
                mean,
                values[0],
                values[74].midpoint(values[75]),
                chance(1, |it| *it > 31.2),
                chance(0, |it| *it < 0.9),
            ]
        });
        assert_close(&found, expected.as_flattened(), 1e-4);
        has_had_doubt[0] |= (0.1..0.9).contains(&expected[3][3]);
        has_had_doubt[1] |= (0.1..0.9).contains(&expected[2][4]);
    }
    assert_eq!(has_had_doubt, [true; 2]);
}

#[test]
fn a_chance_leaves_out_the_steps_of_a_plan_that_are_past() {
    // The plan falls by 1 in each step from 10, so only its first step is above the limit.
    let files = Files::arm(1, -1.0).replacing("\nactions = [\"to0\"]", "");
    let mut filter =
        Filter::new(files.setup("planning.every = 3\nanswers = { statistics = [], above = { to0 = 8.5 } }"))
            .unwrap();
    filter.begin().unwrap();
    let chances = [(); 4].map(|()| filter.step(&[10.0]).unwrap().unwrap().forecast.clone());
    assert_eq!(chances, [[1.0; 2], [0.0; 2], [0.0; 2], [1.0; 2]]);
}

#[test]
fn they_cross_the_link_and_replay() {
    let (folder, asked) =
        (Folder::new(), "--set answers.quantiles=[0.25] --set answers.above.intensity=3.0 --set link.baud=");
    let [plain, more] = ["--set link.baud=", &format!("{asked} --record run.mcap")].map(|options| {
        folder.json(&format!(
            "demo spill --episodes 2 --set pacing=lockstep --set answers.leads=[10] {options}"
        ))
    });
    assert!(more["scores"] == plain["scores"] && more["allocations"] == 0, "{more}\n{plain}");
    assert_eq!(folder.json("replay run.mcap")["bit_exact"], true);
}

#[test]
fn what_cannot_be_given_is_refused() {
    let refusals = [
        ("quantiles = [0.99]", "needs at least 99 particles"),
        ("quantiles = [99]", "99 % is 0.99"),
        ("quantiles = [nan]", "between 0 and 1"),
        ("quantiles = [0.2, 0.2]", "listed twice"),
        ("above = { lvl = 1.0 }", "none of the forecast channels"),
        ("below = { level = nan }", "must be finite"),
    ];
    for (setting, phrase) in refusals {
        Files::tracking().refuses(&format!("answers.{setting}"), phrase);
    }
}
