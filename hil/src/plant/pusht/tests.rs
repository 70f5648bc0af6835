//! The literal values are gym-pusht 0.1.8's.

use super::{shape::Pose, *};
use crate::{
    plant::reference::{assert_near, cases, row},
    rollout::simulate,
};

fn reset(request: &[f64]) -> World {
    World::reset(dvec2(request[0], request[1]), dvec2(request[2], request[3]), request[4])
}

/// The state, with its angle not wrapped.
fn pose(world: &World) -> [f64; 5] {
    let [pusher_x, pusher_y, x, y, _] = state(world);
    [pusher_x, pusher_y, x, y, world.block.angle]
}

#[test]
fn a_reset_turns_the_block_about_its_centre_and_a_push_moves_it() {
    let mut world = reset(&[200.0, 100.0, 256.0, 200.0, 0.3]);
    assert_near(&pose(&world), &[200.0, 100.0, 269.298_409_3, 202.009_858, 0.3], 1e-6, "reset");
    (0..6).for_each(|_| world.step(dvec2(260.0, 260.0)));
    let expected = [258.747_173, 256.659_127, 252.124_320, 271.553_832, 0.018_586];
    assert_near(&pose(&world), &expected, 1e-3, "pushed");
    assert_near(&[world.block.coverage()], &[0.363_034], 1e-5, "coverage");
}

#[test]
fn a_wall_eases_out_a_block_that_starts_in_it() {
    let mut world = reset(&[400.0, 100.0, 30.0, 200.0, 0.2]);
    (0..5).for_each(|_| world.step(dvec2(400.0, 100.0)));
    assert_near(&pose(&world), &[400.0, 100.0, 72.593_456, 204.483_484, 0.450_184], 0.01, "eased out");
}

#[test]
fn coverage_is_the_shared_area() {
    let goal = Pose::goal();
    let shifted = |x, y| Pose::new(goal.to_field(dvec2(x, y)), goal.angle).coverage();
    let found = [shifted(0.0, 0.0), shifted(3.0, 0.0), shifted(0.0, 30.0), shifted(200.0, 0.0)];
    assert_near(&found, &[1.0, 1.0 - 360.0 / 6300.0, 2700.0 / 6300.0, 0.0], 1e-9, "shifts");
}

#[test]
fn the_picture_has_each_thing_in_its_place_and_colour() {
    let (world, mut picture) = (reset(&[100.0, 100.0, 350.0, 150.0, 0.0]), vec![0.0; 96 * 96 * 3]);
    Camera::new().draw(world.pusher, world.block, &mut picture);
    let colours = [(18, 18), (30, 65), (56, 40), (80, 80), (1, 50)]
        .map(|(row, column)| picture.as_chunks::<3>().0[row * 96 + column].map(|value| value as u8));
    assert_eq!(colours, [[78, 126, 255], [143, 163, 184], [144, 238, 144], [255; 3], [233; 3]]);
}

#[test]
fn left_alone_the_pusher_stays_and_an_episode_depends_on_its_seed_and_number() {
    let episode =
        |seed, number| simulate(&mut PushT::new(Settings::default(), seed).unwrap(), number, 301).unwrap();
    let still = episode(1, 2);
    assert!(still.nrows() == 301 && (0..2).all(|axis| still[[0, axis]] == still[[300, axis]]));
    assert!(still == episode(1, 2) && still != episode(1, 3) && still != episode(2, 2));
}

/// Once a wall is touched the result depends on the order of contacts, so it is followed for four steps only.
fn follow(group: &str) {
    let [requests, actions, poses, contacts, coverages, velocities] = cases(
        "pusht.npz",
        &format!("{group}_"),
        ["request", "action", "pose", "contact", "coverage", "velocity"],
    );
    for case in 0..requests.shape()[0] {
        let (mut world, steps) = (reset(&row(&requests, &[case])), actions.shape()[1]);
        let walled = (0..steps).find(|&step| contacts[[case, step, 1]] != 0.0).unwrap_or(steps);
        assert_near(&pose(&world), &row(&poses, &[case, 0]), 0.01, &format!("{group} {case}, reset"));
        for step in 0..steps.min(walled + 4) {
            world.step(DVec2::from_slice(&row(&actions, &[case, step])));
            let (at, what) = ([case, step + 1], format!("{group} {case}, step {step}"));
            assert_near(&pose(&world), &row(&poses, &at), if step < walled { 0.01 } else { 1.0 }, &what);
            assert_near(&world.pusher_velocity.to_array(), &row(&velocities, &at)[..2], 1e-6, &what);
            assert_near(
                &[world.block.coverage()],
                &row(&coverages, &at),
                if step < walled { 1e-3 } else { 0.05 },
                &what,
            );
        }
    }
}

#[test]
#[ignore = "needs SBFM_REFERENCE_DIR"]
fn conformance_pusht_away_from_the_walls() {
    follow("free");
}

#[test]
#[ignore = "needs SBFM_REFERENCE_DIR"]
fn conformance_pusht_up_to_and_just_past_a_wall() {
    follow("wall");
}

#[test]
#[ignore = "needs SBFM_REFERENCE_DIR"]
fn conformance_pusht_resets() {
    let [requests, observations, keypoints] = cases("pusht.npz", "reset_", ["request", "obs", "keypoints"]);
    for case in 0..requests.shape()[0] {
        let (world, what) = (reset(&row(&requests, &[case])), format!("reset {case}"));
        assert_near(&state(&world), &row(&observations, &[case]), 1e-9, &what);
        let corners = [shape::BAR, shape::STEM]
            .map(|part| part.corners().map(|at| world.block.to_field(at).to_array()));
        assert_near(corners.as_flattened().as_flattened(), &row(&keypoints, &[case]), 1e-9, &what);
    }
}

#[test]
#[ignore = "needs SBFM_REFERENCE_DIR"]
fn conformance_pusht_coverage() {
    let [poses, values] = cases("pusht.npz", "cover_", ["pose", "value"]);
    for case in 0..poses.shape()[0] {
        let block = Pose::from_origin(DVec2::from_slice(&row(&poses, &[case])), poses[[case, 2]]);
        assert_near(&[block.coverage()], &row(&values, &[case]), 1e-9, &format!("pose {case}"));
    }
}
