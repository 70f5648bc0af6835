//! The 96×96 picture of the field. Like gym-pusht's, it is a 512×512 drawing with hard edges, shrunk by
//! blending the four pixels nearest to each sample.

use glam::{DVec2, DVec3, dvec2};

use super::shape::{BAR, BLOCK_REACH_PX, FIELD_PX, PARTS, PUSHER_RADIUS, Pose, STEM};

pub const SIDE: usize = 96;
const SCALE: f64 = FIELD_PX / SIDE as f64;

const WHITE: DVec3 = DVec3::splat(255.0);
const WALL: DVec3 = DVec3::splat(211.0);
const GOAL: DVec3 = DVec3::new(144.0, 238.0, 144.0);
const BLOCK_RIM: DVec3 = DVec3::new(119.0, 136.0, 153.0);
const BLOCK: DVec3 = DVec3::new(143.0, 163.0, 184.0);
const PUSHER_RIM: DVec3 = DVec3::new(65.0, 105.0, 225.0);
const PUSHER: DVec3 = DVec3::new(78.0, 126.0, 255.0);
const PUSHER_RIM_PX: f64 = 4.0;
const BLOCK_RIM_PX: f64 = 2.3;
/// The goal is filled up to and including the pixels that its outline passes through.
const GOAL_RIM_PX: f64 = 0.45;

pub struct Camera {
    /// The picture with neither block nor pusher.
    empty: Vec<f32>,
    goal: Pose,
}

impl Camera {
    pub fn new() -> Self {
        let mut camera = Self { empty: Vec::new(), goal: Pose::goal() };
        let samples = (0..SIDE * SIDE).map(sample_point);
        camera.empty = samples.flat_map(|point| blend(point, |pixel| camera.floor(pixel))).collect();
        camera
    }

    /// Fills `picture`, [row, column, RGB], with whole numbers from 0 to 255.
    pub fn draw(&self, pusher: DVec2, block: Pose, picture: &mut [f32]) {
        picture.copy_from_slice(&self.empty);
        let is_near =
            |point: DVec2, centre, reach: f64| point.distance_squared(centre) < (reach + SCALE).powi(2);
        for (index, colour) in picture.as_chunks_mut().0.iter_mut().enumerate() {
            let point = sample_point(index);
            if is_near(point, block.centre, BLOCK_REACH_PX) || is_near(point, pusher, PUSHER_RADIUS) {
                *colour = blend(point, |pixel| {
                    let body =
                        || block_colour(block.to_block(pixel)).or_else(|| pusher_colour(pixel, pusher));
                    wall_colour(pixel).or_else(body).unwrap_or_else(|| self.floor(pixel))
                });
            }
        }
    }

    fn floor(&self, pixel: DVec2) -> DVec3 {
        let on_goal = PARTS.iter().any(|part| part.distance(self.goal.to_block(pixel)).0 <= GOAL_RIM_PX);
        wall_colour(pixel).unwrap_or(if on_goal { GOAL } else { WHITE })
    }
}

fn sample_point(index: usize) -> DVec2 {
    (dvec2((index % SIDE) as f64, (index / SIDE) as f64) + 0.5) * SCALE - 0.5
}

fn blend(point: DVec2, colour: impl Fn(DVec2) -> DVec3) -> [f32; 3] {
    let (corner, share) = (point.floor(), point - point.floor());
    let row = |y| colour(corner + dvec2(0.0, y)).lerp(colour(corner + dvec2(1.0, y)), share.x);
    row(0.0).lerp(row(1.0), share.y).round().as_vec3().to_array()
}

fn wall_colour(pixel: DVec2) -> Option<DVec3> {
    let from_middle = (pixel - 255.5).abs().max_element();
    (248.0..253.0).contains(&from_middle).then_some(WALL)
}

fn block_colour(point: DVec2) -> Option<DVec3> {
    let distance = [STEM, BAR].iter().map(|part| part.distance(point).0).find(|&px| px <= BLOCK_RIM_PX)?;
    Some(if distance < -BLOCK_RIM_PX { BLOCK } else { BLOCK_RIM })
}

fn pusher_colour(pixel: DVec2, pusher: DVec2) -> Option<DVec3> {
    let inside_px = PUSHER_RADIUS - pixel.distance(pusher.round() - 0.5);
    (inside_px > 0.0).then_some(if inside_px > PUSHER_RIM_PX { PUSHER } else { PUSHER_RIM })
}
