//! The rules of gym-pusht's rigid-body engine, for one frictionless block, one disc and four walls.

use glam::{DVec2, DVec3, dvec2};
use heapless::Vec;

use super::shape::{BLOCK_REACH_PX, ORIGIN_TO_CENTRE, PARTS, PUSHER_RADIUS, Pose, SIDES, largest};

pub const MOMENT: f64 = 3000.0;
const SUBSTEPS: usize = 10;
const SUBSTEP_S: f64 = 0.01;
const STIFFNESS: f64 = 100.0;
const DAMPING: f64 = 20.0;
const ITERATIONS: usize = 10;
const SLOP_PX: f64 = 0.1;
/// 1 − 0.9^0.6: the share of an overlap that one substep removes.
const BIAS_RATE: f64 = 0.061_259_606_640_430_59;
const REMEMBERED_SUBSTEPS: u64 = 3;
/// Each wall's inward normal n, and n·p on its face.
const WALLS: [(DVec2, f64); 4] =
    [(DVec2::X, 7.0), (DVec2::Y, 7.0), (DVec2::NEG_X, -504.0), (DVec2::NEG_Y, -504.0)];
/// The pusher or a wall, against one part of the block.
const PAIRS: usize = (1 + WALLS.len()) * PARTS.len();

#[derive(Clone)]
pub struct World {
    pub pusher: DVec2,
    pub pusher_velocity: DVec2,
    pub block: Pose,
    /// x, y and angle, as is `correction`, which moves the block out of overlaps.
    block_velocity: DVec3,
    correction: DVec3,
    substep: u64,
    touches: [Option<Touch>; PAIRS],
}

/// The last substep in which a pair touched, with the corner and impulse at each of its two ends.
#[derive(Clone, Copy)]
struct Touch {
    substep: u64,
    ends: [Option<(usize, f64)>; 2],
}

struct Contact {
    pair: usize,
    end: usize,
    corner: usize,
    /// The normal, into the block, and its moment about the centre.
    wrench: DVec3,
    gap: f64,
    /// Of the other body, along the normal.
    speed: f64,
    impulse: f64,
    correcting_impulse: f64,
}

type Contacts = Vec<Contact, { 2 * PAIRS }>;

impl Contact {
    fn new(pair: usize, normal: DVec2, arm: DVec2, gap: f64) -> Self {
        let wrench = normal.extend(arm.perp_dot(normal));
        Self { pair, end: 0, corner: 0, wrench, gap, speed: 0.0, impulse: 0.0, correcting_impulse: 0.0 }
    }

    /// The block's velocity after a unit impulse.
    fn response(&self) -> DVec3 {
        self.wrench * DVec3::new(1.0, 1.0, 1.0 / MOMENT)
    }
}

impl World {
    /// As gym-pusht resets: the block is put at `block` and then turned about its centre.
    pub fn reset(pusher: DVec2, block: DVec2, angle: f64) -> Self {
        Self::at_rest(pusher, Pose::new(block + ORIGIN_TO_CENTRE, angle))
    }

    pub fn at_rest(pusher: DVec2, block: Pose) -> Self {
        let mut world = Self {
            pusher,
            pusher_velocity: DVec2::ZERO,
            block,
            block_velocity: DVec3::ZERO,
            correction: DVec3::ZERO,
            substep: 0,
            touches: [None; PAIRS],
        };
        world.move_block();
        world
    }

    /// One tick, with the pusher drawn towards `target`.
    pub fn step(&mut self, target: DVec2) {
        for _ in 0..SUBSTEPS {
            self.pusher_velocity +=
                SUBSTEP_S * (STIFFNESS * (target - self.pusher) - DAMPING * self.pusher_velocity);
            self.pusher += SUBSTEP_S * self.pusher_velocity;
            self.move_block();
        }
    }

    fn move_block(&mut self) {
        let motion = SUBSTEP_S * (self.block_velocity + self.correction);
        if motion != DVec3::ZERO {
            self.block = Pose::new(self.block.centre + motion.truncate(), self.block.angle + motion.z);
        }
        (self.block_velocity, self.correction) = (DVec3::ZERO, DVec3::ZERO);
        self.substep += 1;
        let mut contacts = Contacts::new();
        self.meet_pusher(&mut contacts);
        self.meet_walls(&mut contacts);
        self.recall(&mut contacts);
        self.solve(&mut contacts);
        self.remember(&contacts);
    }

    fn meet_pusher(&self, contacts: &mut Contacts) {
        let pusher = self.block.to_block(self.pusher);
        contacts.extend(PARTS.iter().enumerate().filter_map(|(pair, part)| {
            let (distance, outward) = part.distance(pusher);
            (distance <= PUSHER_RADIUS).then(|| {
                let (normal, arm) = (self.block.turn(-outward), self.block.turn(pusher - outward * distance));
                let speed = normal.dot(self.pusher_velocity);
                Contact { speed, ..Contact::new(pair, normal, arm, distance - PUSHER_RADIUS) }
            })
        }));
    }

    fn meet_walls(&self, contacts: &mut Contacts) {
        for (wall, &(normal, face)) in WALLS.iter().enumerate() {
            let centre_gap = normal.dot(self.block.centre) - face;
            if centre_gap > BLOCK_REACH_PX {
                continue;
            }
            let side = largest(SIDES.map(|outward| -self.block.turn(outward).dot(normal)));
            for (index, part) in PARTS.iter().enumerate() {
                let mut ends =
                    [side, (side + 1) % 4].map(|corner| (corner, self.block.turn(part.corners()[corner])));
                let along = dvec2(-normal.y, normal.x);
                ends.sort_by(|a, b| a.1.dot(along).total_cmp(&b.1.dot(along)));
                let pair = (1 + wall) * PARTS.len() + index;
                contacts.extend(ends.into_iter().enumerate().filter_map(|(end, (corner, arm))| {
                    let gap = centre_gap + normal.dot(arm);
                    (gap <= 0.0).then(|| Contact { end, corner, ..Contact::new(pair, normal, arm, gap) })
                }));
            }
        }
    }

    fn recall(&mut self, contacts: &mut Contacts) {
        for contact in contacts {
            let Some(touch) = self.touches[contact.pair] else { continue };
            let age = self.substep - touch.substep;
            if let Some((corner, impulse)) = touch.ends[contact.end]
                && corner == contact.corner
                && age <= REMEMBERED_SUBSTEPS
            {
                contact.impulse = impulse;
                if age == 1 {
                    self.block_velocity += contact.response() * impulse;
                }
            }
        }
    }

    fn solve(&mut self, contacts: &mut Contacts) {
        // A lone contact is solved exactly by the first pass.
        let passes = if contacts.len() == 1 { 1 } else { ITERATIONS };
        for _ in 0..passes {
            for contact in contacts.iter_mut() {
                let (wrench, response) = (contact.wrench, contact.response());
                let push = |impulse: &mut f64, velocity: &mut DVec3, wanted: f64| {
                    let total = (*impulse + (wanted - wrench.dot(*velocity)) / wrench.dot(response)).max(0.0);
                    *velocity += response * (total - *impulse);
                    *impulse = total;
                };
                let bias = -BIAS_RATE * (contact.gap + SLOP_PX).min(0.0) / SUBSTEP_S;
                push(&mut contact.correcting_impulse, &mut self.correction, bias);
                push(&mut contact.impulse, &mut self.block_velocity, contact.speed);
            }
        }
    }

    fn remember(&mut self, contacts: &Contacts) {
        for pair in contacts.chunk_by(|a, b| a.pair == b.pair) {
            let mut ends = [None; 2];
            pair.iter().for_each(|contact| ends[contact.end] = Some((contact.corner, contact.impulse)));
            self.touches[pair[0].pair] = Some(Touch { substep: self.substep, ends });
        }
    }
}
