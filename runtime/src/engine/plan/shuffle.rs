//! A scaled copy between views whose strides rule out vectors, such as a transpose.

use super::{
    view::{View, merged_axes},
    walk::Walk,
};

/// Columns copied before the next row, so that it finds their cache lines still there.
const STRIP: usize = 128;

pub struct Shuffle {
    scale: f32,
    walk: Walk,
}

impl Shuffle {
    pub fn new(scale: f32, input: &View, output: &View) -> Self {
        let mut axes = merged_axes(&output.shape, &[&input.strides, &output.strides]);
        // A long inner loop, and around it the axis that moves least.
        axes.sort_by_key(|axis| axis.size.min(STRIP));
        let outer = axes.len().saturating_sub(1);
        axes[..outer].sort_by_key(|axis| std::cmp::Reverse(axis.strides[0] + axis.strides[1]));
        Self { scale, walk: Walk::new(axes, 2) }
    }

    pub fn run(&mut self, inputs: &[View], output: &View, memory: &mut [f32]) {
        self.walk.begin(inputs, output);
        loop {
            let Walk { rows, columns, starts, .. } = &self.walk;
            let (scale, from_stride, to_stride) = (self.scale, columns.strides[0], columns.strides[1]);
            for first in (0..columns.size).step_by(STRIP) {
                for row in 0..rows.size {
                    let [from, to] = [0, 1]
                        .map(|view| starts[view] + row * rows.strides[view] + first * columns.strides[view]);
                    for column in 0..STRIP.min(columns.size - first) {
                        memory[to + column * to_stride] = scale * memory[from + column * from_stride];
                    }
                }
            }
            if !self.walk.advance() {
                return;
            }
        }
    }
}
