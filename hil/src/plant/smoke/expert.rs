//! A feedback law that was optimised through the simulator: where the smoke is decides how to blow.
//!
//! Each node of a coarse grid over the room holds a setting for every nozzle. The smoke's shares around the
//! nodes average them. Of the map it knows only which way the long bar has been moved.

use std::sync::LazyLock;

use glam::{DVec2, dvec2};

use super::map::{self, LONG_BAR, Offsets, Patch, ROOM, SIDE};

/// The paper's scale for the two parts of an action.
pub const LIMITS: DVec2 = dvec2(45.0, 50.0);
/// The ring in front of each opening, in the order of the exits.
pub const NOZZLES: [Patch; 7] = [
    (56..=63, 12..=19),
    (56..=63, 28..=35),
    (56..=63, 44..=51),
    (12..=19, 0..=7),
    (28..=35, 0..=7),
    (12..=19, 56..=63),
    (28..=35, 56..=63),
];
pub const LOW_LEFT: usize = 3;
pub const LOW_RIGHT: usize = 5;
const MIRRORED_NOZZLES: [usize; 7] = [2, 1, 0, 5, 6, 3, 4];
pub const NODES_A_SIDE: usize = 7;
/// The last stands for a room that is all but empty.
pub const NODES: usize = NODES_A_SIDE * NODES_A_SIDE + 1;
const NODE_SPACING: usize = 8;
/// Of the 16 that there are at first.
const ALL_BUT_EMPTY: f64 = 0.05;

/// A velocity for each nozzle.
pub type Blast = [DVec2; NOZZLES.len()];

/// The nozzle that each pair of an action belongs to.
static NOZZLE_OF: LazyLock<Vec<Option<usize>>> = LazyLock::new(|| {
    let holds = |(rows, columns): &Patch, at| rows.contains(&(at / SIDE)) && columns.contains(&(at % SIDE));
    map::ring().map(|at| NOZZLES.iter().position(|nozzle| holds(nozzle, at))).collect()
});

pub fn action(blast: &Blast) -> Vec<DVec2> {
    NOZZLE_OF.iter().map(|nozzle| nozzle.map_or(DVec2::ZERO, |nozzle| blast[nozzle])).collect()
}

/// A `Blast` for each node, before it is squashed into the limits.
#[derive(Clone)]
pub struct Expert(pub Vec<Blast>);

impl Expert {
    /// It takes the smoke to be `misread` cells from where it is, as (Δj, Δi).
    pub fn act(&self, density: &[DVec2], misread: [isize; 2]) -> Vec<DVec2> {
        action(&self.blast(density, misread))
    }

    /// It has learnt to take the smoke round the right end of the long bar. Where the left gap is the wider one,
    /// it acts on the room's mirror image.
    pub fn act_on_map(&self, density: &[DVec2], offsets: &Offsets) -> Vec<DVec2> {
        if offsets[LONG_BAR][1] <= 0 {
            return self.act(density, [0, 0]);
        }
        let mirrored: Vec<_> = density.chunks(SIDE).flat_map(|row| row.iter().rev()).copied().collect();
        let blast = self.blast(&mirrored, [0, 0]);
        action(&MIRRORED_NOZZLES.map(|nozzle| blast[nozzle] * dvec2(-1.0, 1.0)))
    }

    /// From the gradient for the action, adds to those for the nodes and for the density.
    pub fn act_back(
        &self,
        density: &[DVec2],
        misread: [isize; 2],
        of_action: &[DVec2],
        of_nodes: &mut [Blast],
        of_density: &mut [DVec2],
    ) {
        let ((shares, total), mut of_raw) = (shares(density, misread), Blast::default());
        let raw = self.mix(&shares);
        for (nozzle, gradient) in NOZZLE_OF.iter().zip(of_action) {
            nozzle.iter().for_each(|&nozzle| of_raw[nozzle] += gradient);
        }
        for (gradient, raw) in of_raw.iter_mut().zip(raw) {
            *gradient *= LIMITS * raw.map(|raw| 1.0 - raw.tanh().powi(2));
        }
        for (node, share) in of_nodes.iter_mut().zip(shares) {
            node.iter_mut().zip(of_raw).for_each(|(sum, gradient)| *sum += gradient * share);
        }
        let along = |blast: &Blast| blast.iter().zip(of_raw).map(|(a, b)| a.dot(b)).sum::<f64>();
        let of_smoke: Vec<_> = self.0.iter().map(|node| (along(node) - along(&raw)) / total).collect();
        map::indices(&ROOM).for_each(|at| {
            of_density[at].x +=
                nodes_around(at, misread).iter().map(|&(node, weight)| of_smoke[node] * weight).sum::<f64>();
        });
    }

    fn blast(&self, density: &[DVec2], misread: [isize; 2]) -> Blast {
        self.mix(&shares(density, misread).0).map(|raw| raw.map(f64::tanh) * LIMITS)
    }

    fn mix(&self, shares: &[f64; NODES]) -> Blast {
        std::array::from_fn(|nozzle| {
            self.0.iter().zip(shares).map(|(node, share)| node[nozzle] * share).sum()
        })
    }
}

/// With what they were divided by.
fn shares(density: &[DVec2], misread: [isize; 2]) -> ([f64; NODES], f64) {
    let mut smoke = [0.0; NODES];
    smoke[NODES - 1] = ALL_BUT_EMPTY;
    map::indices(&ROOM).for_each(|at| {
        nodes_around(at, misread).iter().for_each(|&(node, weight)| smoke[node] += density[at].x * weight);
    });
    let total: f64 = smoke.iter().sum();
    (smoke.map(|smoke| smoke / total), total)
}

fn nodes_around(at: usize, [up, right]: [isize; 2]) -> [(usize, f64); 4] {
    let within = |cell: usize, by| {
        cell.saturating_add_signed(by).clamp(*ROOM.0.start(), *ROOM.0.end()) - ROOM.0.start()
    };
    let (j, i) = (within(at / SIDE, up), within(at % SIDE, right));
    let [y, x] = [j, i].map(|cells| (cells % NODE_SPACING) as f64 / NODE_SPACING as f64);
    map::bilinear(j / NODE_SPACING * NODES_A_SIDE + i / NODE_SPACING, NODES_A_SIDE, dvec2(x, y))
}
