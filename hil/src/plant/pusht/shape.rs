//! The T, its pose and its coverage of the goal. Lengths are pixels of the field, with y down.

use glam::{DVec2, dvec2};
use heapless::Vec;

pub const FIELD_PX: f64 = 512.0;
pub const PUSHER_RADIUS: f64 = 15.0;
/// From the origin that the block reports to its centre of gravity, where our own frame sits.
pub const ORIGIN_TO_CENTRE: DVec2 = dvec2(0.0, 45.0);
pub const BAR: Rectangle = Rectangle { min: dvec2(-60.0, -45.0), max: dvec2(60.0, -15.0) };
pub const STEM: Rectangle = Rectangle { min: dvec2(-15.0, -15.0), max: dvec2(15.0, 75.0) };
/// In the order in which the public simulator meets them.
pub const PARTS: [Rectangle; 2] = [STEM, BAR];
/// The outward normals of a rectangle. Side i runs from corner i to corner i + 1.
pub const SIDES: [DVec2; 4] = [DVec2::NEG_Y, DVec2::X, DVec2::Y, DVec2::NEG_X];
/// No corner of the block is farther from its centre.
pub const BLOCK_REACH_PX: f64 = 77.0;
const AREA: f64 = 6300.0;

#[derive(Clone, Copy)]
pub struct Rectangle {
    pub min: DVec2,
    pub max: DVec2,
}

impl Rectangle {
    pub fn corners(&self) -> [DVec2; 4] {
        [self.min, dvec2(self.max.x, self.min.y), self.max, dvec2(self.min.x, self.max.y)]
    }

    /// How far `point` lies outside the line of each side.
    pub fn beyond_sides(&self, point: DVec2) -> [f64; 4] {
        [self.min.y - point.y, point.x - self.max.x, point.y - self.max.y, self.min.x - point.x]
    }

    /// The distance to the outline, negative inside, and the way out.
    pub fn distance(&self, point: DVec2) -> (f64, DVec2) {
        let outside = point - point.clamp(self.min, self.max);
        if outside != DVec2::ZERO {
            let (direction, length) = outside.normalize_and_length();
            return (length, direction);
        }
        let beyond = self.beyond_sides(point);
        let side = largest(beyond);
        (beyond[side], SIDES[side])
    }
}

/// The index of the largest value.
pub fn largest(values: [f64; 4]) -> usize {
    (1..4).fold(0, |best, index| if values[index] > values[best] { index } else { best })
}

#[derive(Clone, Copy, Debug)]
pub struct Pose {
    pub centre: DVec2,
    /// Radians, not wrapped.
    pub angle: f64,
    heading: DVec2,
}

impl Pose {
    pub fn new(centre: DVec2, angle: f64) -> Self {
        Self { centre, angle, heading: DVec2::from_angle(angle) }
    }

    pub fn from_origin(origin: DVec2, angle: f64) -> Self {
        Self::new(origin + DVec2::from_angle(angle).rotate(ORIGIN_TO_CENTRE), angle)
    }

    pub fn goal() -> Self {
        Self::from_origin(DVec2::splat(FIELD_PX / 2.0), std::f64::consts::FRAC_PI_4)
    }

    pub fn origin(&self) -> DVec2 {
        self.to_field(-ORIGIN_TO_CENTRE)
    }

    pub fn turn(&self, vector: DVec2) -> DVec2 {
        self.heading.rotate(vector)
    }

    pub fn turn_back(&self, vector: DVec2) -> DVec2 {
        dvec2(self.heading.x, -self.heading.y).rotate(vector)
    }

    pub fn to_field(self, point: DVec2) -> DVec2 {
        self.centre + self.turn(point)
    }

    pub fn to_block(self, point: DVec2) -> DVec2 {
        self.turn_back(point - self.centre)
    }

    /// The share of the goal that a block in this pose covers.
    pub fn coverage(&self) -> f64 {
        let goal = Self::goal();
        let outlines = PARTS.map(|part| part.corners().map(|corner| goal.to_block(self.to_field(corner))));
        let shared = |outline| PARTS.iter().map(|part| area_inside(outline, part)).sum::<f64>();
        outlines.into_iter().map(shared).sum::<f64>() / AREA
    }
}

/// Clips a convex outline to each side in turn (Sutherland–Hodgman).
fn area_inside(outline: [DVec2; 4], window: &Rectangle) -> f64 {
    // A cut adds one corner, or two where rounding makes a straight side zigzag.
    let mut kept: Vec<DVec2, 16> = outline.into_iter().collect();
    for side in 0..4 {
        let before = std::mem::take(&mut kept);
        for (from, to) in edges(&before) {
            let [out_from, out_to] = [from, to].map(|point| window.beyond_sides(point)[side]);
            kept.extend((out_from <= 0.0).then_some(from));
            let crosses = out_from * out_to < 0.0;
            kept.extend(crosses.then(|| from.lerp(to, out_from / (out_from - out_to))));
        }
    }
    edges(&kept).map(|(from, to)| from.perp_dot(to)).sum::<f64>().abs() / 2.0
}

fn edges(outline: &[DVec2]) -> impl Iterator<Item = (DVec2, DVec2)> {
    outline.iter().copied().zip(outline.iter().copied().cycle().skip(1))
}
