//! A planning expert that sees the true pose.
//!
//! Without friction, the point of contact alone decides how the block moves: along the face's normal,
//! turning by the lever arm over the moment. So each face has one best push in closed form. The expert
//! takes the one that shrinks the pose error fastest, its route included, and chooses anew on each tick.

use std::f64::consts::{PI, TAU};

use glam::{DVec2, dvec2};

use super::{
    physics::MOMENT,
    route::{Route, Routes},
    shape::{BAR, FIELD_PX, PARTS, PUSHER_RADIUS, Pose, STEM},
};

// Rounded from a random search for the fewest ticks to success, with a pusher that misses its targets.
/// The pose error counts a radian as this many pixels.
const TURN_RADIUS_PX: f64 = 75.0;
/// Errors much below this are not worth a trip.
const ERROR_FLOOR_PX: f64 = 2.5;
/// Pushing a pixel takes as long as travelling this many.
const PUSH_COST: f64 = 0.7;
const SETTLING_COST_PX: f64 = 25.0;
const TRAVEL_REACH_PX: f64 = 110.0;
const PUSH_REACH_PX: f64 = 65.0;
const PUSH_GAIN: f64 = 1.5;
/// The pusher waits this far off a face until it is in line with the push.
const STANDOFF_PX: f64 = 7.0;
const IN_LINE_PX: f64 = 30.0;
const LIFT_OFF_PX: f64 = 7.0;
const LIFT_GAIN: f64 = 1.6;
/// Contacts keep this far from a face's ends.
const CORNER_MARGIN_PX: f64 = 10.0;
const DONE_PX: f64 = 0.5;

/// The stretch of the outline that the pusher can reach, and the normal into the block.
struct Face {
    from: DVec2,
    to: DVec2,
    normal: DVec2,
}

fn faces() -> [Face; 8] {
    // In the inner corners the pusher must stand off both faces.
    let pocket = PUSHER_RADIUS + CORNER_MARGIN_PX / 2.0;
    let face = |from, to, normal| Face { from, to, normal };
    let right = [
        face(dvec2(BAR.max.x, BAR.min.y), BAR.max, DVec2::NEG_X),
        face(dvec2(STEM.max.x + pocket, BAR.max.y), BAR.max, DVec2::NEG_Y),
        face(dvec2(STEM.max.x, STEM.min.y + pocket), STEM.max, DVec2::NEG_X),
    ];
    let flip = |point: DVec2| dvec2(-point.x, point.y);
    let [d, e, f] = right.each_ref().map(|it| face(flip(it.from), flip(it.to), flip(it.normal)));
    let [a, b, c] = right;
    [a, b, c, d, e, f, face(BAR.min, flip(BAR.min), DVec2::Y), face(STEM.max, flip(STEM.max), DVec2::NEG_Y)]
}

/// From the block to the goal, in the block's frame.
struct PoseError {
    shift: DVec2,
    turn: f64,
}

impl PoseError {
    fn squared_px(&self) -> f64 {
        self.shift.length_squared() + (TURN_RADIUS_PX * self.turn).powi(2)
    }
}

struct Push {
    /// Where the pusher's centre is as it touches.
    touches_at: DVec2,
    normal: DVec2,
    /// How far the pusher then goes.
    depth_px: f64,
    /// The fall of the error's logarithm.
    gain: f64,
}

impl Push {
    fn best_on(face: &Face, error: &PoseError) -> Option<Self> {
        let along = face.normal.perp();
        let levers = [face.from, face.to].map(|end| end.perp_dot(face.normal));
        let (least, most) = (levers[0].min(levers[1]), levers[0].max(levers[1]));
        let ahead = error.shift.dot(face.normal);
        let lever =
            (MOMENT * error.turn / ahead.max(1e-9)).clamp(least + CORNER_MARGIN_PX, most - CORNER_MARGIN_PX);
        let bend = TURN_RADIUS_PX * lever / MOMENT;
        let slope = ahead + bend * TURN_RADIUS_PX * error.turn;
        let slide_px = slope / (1.0 + bend * bend);
        let before = error.squared_px() + ERROR_FLOOR_PX * ERROR_FLOOR_PX;
        (slope > 0.0).then(|| Self {
            touches_at: face.normal * (face.from.dot(face.normal) - PUSHER_RADIUS) - along * lever,
            normal: face.normal,
            depth_px: slide_px * (1.0 + lever * lever / MOMENT),
            gain: -(1.0 - slope * slide_px / before).ln(),
        })
    }

    fn standoff(&self) -> DVec2 {
        self.touches_at - self.normal * STANDOFF_PX
    }

    /// From 0 to 1, as the pusher comes into line in front of the face.
    fn readiness(&self, pusher: DVec2) -> f64 {
        let offset = pusher - self.touches_at;
        let is_in_front = offset.dot(self.normal) < PUSHER_RADIUS / 2.0;
        if is_in_front {
            (2.0 - 2.0 * offset.perp_dot(self.normal).abs() / IN_LINE_PX).clamp(0.0, 1.0)
        } else {
            0.0
        }
    }
}

/// The target for the next tick.
pub fn action(pusher: DVec2, block: Pose) -> DVec2 {
    let goal = Pose::goal();
    let error = PoseError {
        shift: block.to_block(goal.centre),
        turn: (goal.angle - block.angle + PI).rem_euclid(TAU) - PI,
    };
    let at = block.to_block(pusher);
    let routes = Routes::new(at, block);
    let pushes = faces().into_iter().filter_map(|face| Push::best_on(&face, &error));
    let best = pushes
        .filter(|_| error.squared_px() > DONE_PX * DONE_PX)
        .map(|push| {
            let route = routes.to(push.standoff());
            let travel_px = route.length_px + routes.toll(push.touches_at);
            (push.gain / (travel_px + PUSH_COST * push.depth_px + SETTLING_COST_PX), push, route)
        })
        .max_by(|a, b| a.0.total_cmp(&b.0));
    let step = best.map_or(DVec2::ZERO, |(_, push, route)| steer(at, &push, route));
    (pusher + block.turn(step)).clamp(DVec2::ZERO, DVec2::splat(FIELD_PX))
}

/// From the pusher to its target.
fn steer(at: DVec2, push: &Push, route: Route) -> DVec2 {
    let lift: DVec2 = PARTS
        .iter()
        .map(|part| part.distance(at))
        .map(|(distance, outward)| outward * (PUSHER_RADIUS + LIFT_OFF_PX - distance).max(0.0))
        .sum();
    let travel =
        (route.heads_for - at).normalize_or_zero() * route.length_px.min(TRAVEL_REACH_PX) + LIFT_GAIN * lift;
    if route.heads_for != push.standoff() {
        return travel;
    }
    let end = push.touches_at + push.normal * (PUSH_GAIN * push.depth_px).min(PUSH_REACH_PX);
    travel.lerp((end - at).clamp_length_max(TRAVEL_REACH_PX), push.readiness(at))
}
