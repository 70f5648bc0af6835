//! The room: its walls, bars and exits. Cells are (j, i) = (y, x) with y upward, on arrays of 64×64.

use std::ops::RangeInclusive;

use glam::DVec2;

pub const SIDE: usize = 64;
pub const POINTS: usize = SIDE * SIDE;
/// Density and pressure lie on this many cells each way; the last row and column only hold faces.
pub const CELLS: usize = SIDE - 1;
pub const TARGET: usize = 1;
/// The one across the room, above the start.
pub const LONG_BAR: usize = 4;
/// The entries that an action overwrites.
pub const RING_POINTS: usize = POINTS - 48 * 48;

/// Rows, then columns.
pub type Patch = (RangeInclusive<usize>, RangeInclusive<usize>);
/// How far each bar is moved, as (Δj, Δi).
pub type Offsets = [[isize; 2]; 5];

/// What the ring surrounds.
pub const ROOM: Patch = (8..=55, 8..=55);
pub const EXITS: [Patch; 7] = [
    (56..=62, 11..=20),
    (56..=62, 27..=36),
    (56..=62, 43..=52),
    (11..=20, 0..=7),
    (27..=36, 0..=7),
    (11..=20, 56..=62),
    (27..=36, 56..=62),
];
pub const OFFSET_RANGES: [[RangeInclusive<i32>; 2]; 5] =
    [[-5..=5, -5..=5], [-5..=0, -4..=4], [-5..=5, -5..=5], [-5..=0, -4..=4], [0..=7, -8..=8]];
const BARS: [Patch; 5] =
    [(32..=39, 24..=24), (48..=55, 24..=24), (32..=39, 40..=40), (48..=55, 40..=40), (20..=20, 20..=43)];

pub fn indices((rows, columns): &Patch) -> impl Iterator<Item = usize> + use<> {
    let columns = columns.clone();
    rows.clone().flat_map(move |j| columns.clone().map(move |i| j * SIDE + i))
}

pub fn cells() -> impl Iterator<Item = usize> {
    indices(&(0..=CELLS - 1, 0..=CELLS - 1))
}

/// In the order of an action's pairs.
pub fn ring() -> impl Iterator<Item = usize> {
    (0..POINTS).filter(|at| !(ROOM.0.contains(&(at / SIDE)) && ROOM.1.contains(&(at % SIDE))))
}

/// The four entries from `corner` up, on an array that is `width` wide, with their weights at a point between.
pub fn bilinear(corner: usize, width: usize, DVec2 { x, y }: DVec2) -> [(usize, f64); 4] {
    let above = corner + width;
    [(corner, (1.0 - x) * (1.0 - y)), (corner + 1, x * (1.0 - y)), (above, (1.0 - x) * y), (above + 1, x * y)]
}

/// Whether each entry is open to the flow, as all of the last row and column are.
pub fn fluid(offsets: &Offsets) -> Vec<bool> {
    let floor = [(8..=8, 8..=55)];
    let sides =
        [8..=11, 20..=27, 36..=55].into_iter().flat_map(|rows| [8, 56].map(|i| (rows.clone(), i..=i)));
    let roof = [8..=11, 20..=27, 36..=43, 52..=55].map(|columns| (56..=56, columns));
    let walls = floor.into_iter().chain(sides).chain(roof).flat_map(|patch| indices(&patch));
    let bars = BARS.iter().zip(offsets).flat_map(|(bar, &[up, right])| {
        indices(bar).map(move |at| at.strict_add_signed(up * SIDE as isize + right))
    });
    let mut fluid = vec![true; POINTS];
    walls.chain(bars).for_each(|at| fluid[at] = false);
    fluid
}
