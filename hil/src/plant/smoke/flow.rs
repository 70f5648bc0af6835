//! The velocity's step: overwrite the ring, mask the walls, and take the divergence out. It is linear.

use faer::{
    MatMut, Side,
    linalg::solvers::Solve,
    sparse::{SparseColMat, Triplet, linalg::solvers::Llt},
};
use glam::{DVec2, dvec2};

use super::map::{self, CELLS, Offsets, POINTS, SIDE};

pub struct Flow {
    pub offsets: Offsets,
    /// 1 where the left and the bottom face are open.
    open: Vec<DVec2>,
    /// The fluid cells, in the order of the matrix.
    unknowns: Vec<usize>,
    ring: Vec<usize>,
    factors: Llt<usize, f64>,
}

impl Flow {
    /// The pressure's matrix depends only on the map, so it is factorised here.
    pub fn new(offsets: &Offsets) -> Self {
        let fluid = map::fluid(offsets);
        let is_open =
            |at: usize, back: usize| f64::from(fluid[at] && fluid[at.checked_sub(back).unwrap_or(at)]);
        let unknowns: Vec<_> = map::cells().filter(|&at| fluid[at]).collect();
        let mut entries = Vec::new();
        for (row, &at) in unknowns.iter().enumerate() {
            // What lies beyond the grid is open, with no pressure. A step off its left edge lands in the last column.
            let around = [at.wrapping_sub(SIDE), at.wrapping_sub(1), at + 1, at + SIDE];
            let open = around.iter().filter(|&&next| fluid.get(next) != Some(&false));
            entries.push(Triplet::new(row, row, open.count() as f64));
            let earlier = around[..2].iter().filter_map(|next| unknowns.binary_search(next).ok());
            entries.extend(earlier.map(|column| Triplet::new(row, column, -1.0)));
        }
        let matrix = SparseColMat::try_new_from_triplets(unknowns.len(), unknowns.len(), &entries);
        Self {
            open: (0..POINTS).map(|at| dvec2(is_open(at, 1), is_open(at, SIDE))).collect(),
            offsets: *offsets,
            unknowns,
            ring: map::ring().collect(),
            factors: matrix
                .ok()
                .and_then(|matrix| matrix.sp_cholesky(Side::Lower).ok())
                .expect("no bar can seal off a part of the room"),
        }
    }

    /// `action` has a pair for each entry of the ring.
    pub fn step(&self, velocity: &mut [DVec2], action: &[DVec2]) {
        self.ring.iter().zip(action).for_each(|(&at, &pair)| velocity[at] = pair);
        self.mask(velocity);
        let pressure = self.pressure(velocity);
        // The public solver clamps these indices, so its outermost faces keep their divergence.
        let at = |j: usize, i: usize| pressure[j.min(CELLS - 1) * SIDE + i.min(CELLS - 1)];
        for (j, row) in velocity.chunks_exact_mut(SIDE).enumerate() {
            for (i, pair) in row.iter_mut().enumerate() {
                *pair -= at(j, i) - dvec2(at(j, i.saturating_sub(1)), at(j.saturating_sub(1), i));
            }
        }
        self.mask(velocity);
    }

    /// The transpose of [`Self::step`] on the faces of the cells: it turns a gradient for the new velocity into
    /// one for the old, and returns the action's.
    pub fn step_back(&self, gradient: &mut [DVec2]) -> Vec<DVec2> {
        self.mask(gradient);
        let corrected = |index: usize| f64::from(index != 0 && index != CELLS);
        let inner = gradient
            .iter()
            .enumerate()
            .map(|(at, pair)| pair * dvec2(corrected(at % SIDE), corrected(at / SIDE)));
        let pressure = self.pressure(&inner.collect::<Vec<_>>());
        let before = |at: usize, back: usize| at.checked_sub(back).map_or(0.0, |at| pressure[at]);
        for (at, pair) in gradient.iter_mut().enumerate() {
            *pair -= pressure[at] - dvec2(before(at, 1), before(at, SIDE));
        }
        self.mask(gradient);
        self.ring.iter().map(|&at| std::mem::take(&mut gradient[at])).collect()
    }

    fn mask(&self, velocity: &mut [DVec2]) {
        velocity.iter_mut().zip(&self.open).for_each(|(pair, open)| *pair *= open);
    }

    /// It is 0 in solids, and in the last row and column.
    fn pressure(&self, velocity: &[DVec2]) -> Vec<f64> {
        let inflow = |&at: &usize| velocity[at].element_sum() - velocity[at + 1].x - velocity[at + SIDE].y;
        let mut solved: Vec<_> = self.unknowns.iter().map(inflow).collect();
        self.factors.solve_in_place(MatMut::from_column_major_slice_mut(&mut solved, self.unknowns.len(), 1));
        let mut pressure = vec![0.0; POINTS];
        self.unknowns.iter().zip(solved).for_each(|(&at, value)| pressure[at] = value);
        pressure
    }
}
