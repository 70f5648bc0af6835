//! The pusher's way round the block, in the block's frame.

use glam::{DVec2, dvec2};

use super::shape::{BAR, FIELD_PX, PARTS, Pose, Rectangle, STEM};

/// From the block to the pusher's centre, at a waypoint.
const WAYPOINT_CLEARANCE_PX: f64 = 23.0;
/// A straight leg comes no closer than this, or than it starts.
const LEG_CLEARANCE_PX: f64 = 16.0;
/// The price of each pixel by which a point lies outside the field.
const OUTSIDE_COST: f64 = 20.0;
const WAYPOINTS: usize = 6;

#[derive(Clone, Copy)]
pub struct Route {
    pub length_px: f64,
    /// The end of the first leg.
    pub heads_for: DVec2,
}

/// The shortest routes from the pusher to the corners of a ring round the block.
pub struct Routes {
    pusher: DVec2,
    block: Pose,
    ring: [DVec2; WAYPOINTS],
    to_ring: [Route; WAYPOINTS],
}

impl Routes {
    pub fn new(pusher: DVec2, block: Pose) -> Self {
        let right = [dvec2(BAR.max.x, BAR.min.y), BAR.max, STEM.max]
            .map(|corner| corner + WAYPOINT_CLEARANCE_PX * dvec2(1.0, (corner.y - BAR.min.y - 1.0).signum()));
        let left = right.map(|point| dvec2(-point.x, point.y));
        let ring = [right[0], right[1], right[2], left[2], left[1], left[0]];
        let tolls = ring.map(|point| toll(block, point));
        let mut to_ring: [Route; WAYPOINTS] = std::array::from_fn(|at| Route {
            length_px: leg_px(pusher, ring[at]) + tolls[at],
            heads_for: ring[at],
        });
        // Twice round in each direction carries every route as far as it can go.
        for stride in [1, WAYPOINTS - 1] {
            for lap_step in 0..2 * WAYPOINTS {
                let [from, to] = [lap_step, lap_step + 1].map(|step| step * stride % WAYPOINTS);
                let length_px = to_ring[from].length_px + ring[from].distance(ring[to]) + tolls[to];
                if length_px < to_ring[to].length_px {
                    to_ring[to] = Route { length_px, ..to_ring[from] };
                }
            }
        }
        Self { pusher, block, ring, to_ring }
    }

    pub fn to(&self, end: DVec2) -> Route {
        let mut best = Route { length_px: leg_px(self.pusher, end), heads_for: end };
        for (point, route) in self.ring.iter().zip(self.to_ring) {
            let length_px = route.length_px + point.distance(end);
            if length_px < best.length_px && leg_px(*point, end).is_finite() {
                best = Route { length_px, ..route };
            }
        }
        best
    }

    /// What it costs, in pixels of travel, to need the pusher at `point`.
    pub fn toll(&self, point: DVec2) -> f64 {
        toll(self.block, point)
    }
}

fn toll(block: Pose, point: DVec2) -> f64 {
    let point = block.to_field(point);
    OUTSIDE_COST * point.distance(point.clamp(DVec2::ZERO, DVec2::splat(FIELD_PX)))
}

/// Infinite if the block is in the way.
fn leg_px(from: DVec2, to: DVec2) -> f64 {
    if PARTS.iter().any(|part| is_in_the_way(part, from, to)) { f64::INFINITY } else { from.distance(to) }
}

fn is_in_the_way(part: &Rectangle, from: DVec2, to: DVec2) -> bool {
    let starts_px = (part.min - from).max(from - part.max).max_element();
    let margin = LEG_CLEARANCE_PX.min(starts_px - 1e-6);
    let [a, b] = [part.min - margin, part.max + margin].map(|corner| (corner - from) / (to - from));
    a.min(b).max_element().max(0.0) < a.max(b).min_element().min(1.0)
}
