//! out = Σ scale·a·b over strided views, in one pass.
//!
//! Copies, chains of additions and multiplications, and short filters are all this one kernel, which
//! keeps the running sum in registers.

use fearless_simd::{Level, dispatch, f32x8, prelude::*};

use super::view::{Axis, View, merged_axes};

const LANES: usize = 8;
/// Vectors summed at once: enough to hide the latency of a multiply-add.
const BLOCK: usize = 8;

/// `scale` times up to two factors.
#[derive(Clone)]
pub struct Term {
    pub scale: f32,
    pub factors: Vec<View>,
}

impl From<View> for Term {
    fn from(view: View) -> Self {
        Self { scale: 1.0, factors: vec![view] }
    }
}

/// A view, cut down to the plane in hand.
#[derive(Clone, Copy)]
struct Operand {
    /// Among the step's inputs, or just after them for its output.
    place: usize,
    offset: usize,
    row_stride: usize,
    column_stride: usize,
}

impl Operand {
    #[inline(always)]
    fn index(&self, row: usize, column: usize) -> usize {
        self.offset + row * self.row_stride + column * self.column_stride
    }

    #[inline(always)]
    fn vectors<'a, const VECTORS: usize>(
        &self,
        memory: &'a [f32],
        row: usize,
        column: usize,
    ) -> &'a [[f32; LANES]] {
        memory[self.offset + row * self.row_stride + column..][..VECTORS * LANES].as_chunks().0
    }
}

/// A term by how many of its factors vary along a row. The others only change its scale.
struct Product<const VARYING: usize> {
    scale: f32,
    uniform: Vec<Operand>,
    varying: [Operand; VARYING],
}

impl<const VARYING: usize> Product<VARYING> {
    #[inline(always)]
    fn scale(&self, memory: &[f32], row: usize) -> f32 {
        self.uniform.iter().fold(self.scale, |scale, factor| scale * memory[factor.index(row, 0)])
    }

    #[inline(always)]
    fn at(&self, memory: &[f32], row: usize, column: usize) -> f32 {
        self.varying
            .iter()
            .fold(self.scale(memory, row), |value, factor| value * memory[factor.index(row, column)])
    }

    fn operands(&mut self) -> impl Iterator<Item = &mut Operand> {
        self.uniform.iter_mut().chain(&mut self.varying)
    }
}

/// The output is walked as planes of rows. It never overlaps an input.
pub struct Sum {
    level: Level,
    constants: Vec<Product<0>>,
    singles: Vec<Product<1>>,
    pairs: Vec<Product<2>>,
    output: Operand,
    planes: Vec<Axis>,
    position: Vec<usize>,
    rows: usize,
    columns: usize,
    in_vectors: bool,
}

impl Sum {
    /// The kernel and its inputs. All views have the output's shape.
    pub fn new(terms: &[Term], output: &View) -> (Self, Vec<View>) {
        let inputs: Vec<_> = terms.iter().flat_map(|term| term.factors.clone()).collect();
        let strides: Vec<_> = inputs.iter().chain([output]).map(|view| &*view.strides).collect();
        let mut planes = merged_axes(&output.shape, &strides);
        let [columns, rows] =
            [(); 2].map(|()| planes.pop().unwrap_or(Axis { size: 1, strides: vec![0; strides.len()] }));
        let operand = |place| Operand {
            place,
            offset: 0,
            row_stride: rows.strides[place],
            column_stride: columns.strides[place],
        };
        let mut sum = Self {
            level: Level::new(),
            constants: Vec::new(),
            singles: Vec::new(),
            pairs: Vec::new(),
            output: operand(inputs.len()),
            position: vec![0; planes.len()],
            planes,
            rows: rows.size,
            columns: columns.size,
            in_vectors: columns.size >= LANES && columns.strides.iter().all(|&stride| stride <= 1),
        };
        let mut operands = (0..).map(operand);
        for &Term { scale, ref factors } in terms {
            let (uniform, varying): (Vec<_>, Vec<_>) =
                operands.by_ref().take(factors.len()).partition(|factor| factor.column_stride == 0);
            match varying[..] {
                [] => sum.constants.push(Product { scale, uniform, varying: [] }),
                [a] => sum.singles.push(Product { scale, uniform, varying: [a] }),
                [a, b, ..] => sum.pairs.push(Product { scale, uniform, varying: [a, b] }),
            }
        }
        (sum, inputs)
    }

    /// Takes the views' final offsets. Call it once the memory is laid out.
    pub fn locate(&mut self, inputs: &[View], output: &View) {
        self.each_operand(|operand| operand.offset = inputs.get(operand.place).unwrap_or(output).offset);
    }

    pub fn run(&mut self, memory: &mut [f32]) {
        loop {
            if self.in_vectors {
                dispatch!(self.level, simd => self.write_vectors(simd, memory));
            } else {
                self.write_scalars(memory);
            }
            if !self.next_plane() {
                return;
            }
        }
    }

    fn each_operand(&mut self, change: impl FnMut(&mut Operand)) {
        let (constants, singles) = (
            self.constants.iter_mut().flat_map(Product::operands),
            self.singles.iter_mut().flat_map(Product::operands),
        );
        constants
            .chain(singles)
            .chain(self.pairs.iter_mut().flat_map(Product::operands))
            .chain([&mut self.output])
            .for_each(change);
    }

    /// After the last plane, goes back to the first and returns false.
    fn next_plane(&mut self) -> bool {
        (0..self.planes.len()).rev().any(|axis| {
            let (size, strides) = (self.planes[axis].size, std::mem::take(&mut self.planes[axis].strides));
            let (from, to) = (self.position[axis], (self.position[axis] + 1) % size);
            self.each_operand(|operand| {
                operand.offset = operand.offset + to * strides[operand.place] - from * strides[operand.place]
            });
            (self.position[axis], self.planes[axis].strides) = (to, strides);
            to > 0
        })
    }

    fn write_scalars(&self, memory: &mut [f32]) {
        for row in 0..self.rows {
            let constant = self.constant(memory, row);
            // A transposed copy, which is worth a loop of its own.
            if let ([term], []) = (&self.singles[..], &self.pairs[..]) {
                let (scale, [from], to) = (term.scale(memory, row), term.varying, self.output);
                for column in 0..self.columns {
                    memory[to.index(row, column)] = constant + scale * memory[from.index(row, column)];
                }
                continue;
            }
            for column in 0..self.columns {
                let singles =
                    self.singles.iter().fold(constant, |sum, term| sum + term.at(memory, row, column));
                let sum = self.pairs.iter().fold(singles, |sum, term| sum + term.at(memory, row, column));
                memory[self.output.index(row, column)] = sum;
            }
        }
    }

    #[inline(always)]
    fn constant(&self, memory: &[f32], row: usize) -> f32 {
        self.constants.iter().fold(0.0, |sum, term| sum + term.scale(memory, row))
    }

    /// A last block that does not fit overlaps the one before, which is cheaper than a scalar tail.
    #[inline(always)]
    fn write_vectors<S: Simd>(&self, simd: S, memory: &mut [f32]) {
        for row in 0..self.rows {
            let constant = f32x8::splat(simd, self.constant(memory, row));
            if self.columns >= BLOCK * LANES {
                for start in (0..self.columns).step_by(BLOCK * LANES) {
                    self.write_block([constant; BLOCK], memory, row, start.min(self.columns - BLOCK * LANES));
                }
            } else {
                for start in (0..self.columns).step_by(LANES) {
                    self.write_block([constant], memory, row, start.min(self.columns - LANES));
                }
            }
        }
    }

    #[inline(always)]
    fn write_block<S: Simd, const VECTORS: usize>(
        &self,
        mut sums: [f32x8<S>; VECTORS],
        memory: &mut [f32],
        row: usize,
        column: usize,
    ) {
        let simd = sums[0].simd;
        for term in &self.singles {
            let (scale, [a]) = (f32x8::splat(simd, term.scale(memory, row)), &term.varying);
            for (sum, a) in sums.iter_mut().zip(a.vectors::<VECTORS>(memory, row, column)) {
                *sum = f32x8::from_slice(simd, a).mul_add(scale, *sum);
            }
        }
        for Product { scale, varying: [a, b], .. } in &self.pairs {
            let factors = a
                .vectors::<VECTORS>(memory, row, column)
                .iter()
                .zip(b.vectors::<VECTORS>(memory, row, column));
            for (sum, (a, b)) in sums.iter_mut().zip(factors) {
                *sum = (f32x8::from_slice(simd, a) * *scale).mul_add(f32x8::from_slice(simd, b), *sum);
            }
        }
        let out =
            &mut memory[self.output.offset + row * self.output.row_stride + column..][..VECTORS * LANES];
        for (sum, out) in sums.iter().zip(out.chunks_exact_mut(LANES)) {
            sum.store_slice(out);
        }
    }
}
