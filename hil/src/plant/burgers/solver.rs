//! Central differences and explicit Euler steps, with u = 0 at both ends.

use fearless_simd::{Level, dispatch};

pub const POINTS: usize = 128;
pub const SPACING: f32 = 1.0 / (POINTS + 1) as f32;
pub const VISCOSITY: f32 = 0.01;
const SUBSTEPS: usize = 1000;
const SUBSTEP_TIME: f32 = 1e-4;

pub type Field = [f32; POINTS];
/// With its two ends.
type Bounded = [f32; POINTS + 2];

pub fn next_frame(velocity: &Field, force: &Field) -> Field {
    let (mut even, mut odd) = ([0.0; POINTS + 2], [0.0; POINTS + 2]);
    even[1..=POINTS].copy_from_slice(velocity);
    dispatch!(Level::new(), _ => for _ in 0..SUBSTEPS / 2 {
        substep(&even, force, &mut odd);
        substep(&odd, force, &mut even);
    });
    std::array::from_fn(|point| even[point + 1])
}

#[inline(always)]
fn substep(from: &Bounded, force: &Field, to: &mut Bounded) {
    for point in 0..POINTS {
        let (left, here, right) = (from[point], from[point + 1], from[point + 2]);
        let advection = (right * right - left * left) * (0.25 / SPACING);
        let diffusion = (right + left - 2.0 * here) * (VISCOSITY / (SPACING * SPACING));
        to[point + 1] = here + SUBSTEP_TIME * (diffusion - advection + force[point]);
    }
}
