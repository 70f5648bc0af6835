//! Sums or means over the middle axis of a dense [outer, len, inner].

const LANES: usize = 16;

pub struct Reduce {
    pub len: usize,
    pub inner: usize,
    pub scale: f32,
}

impl Reduce {
    pub fn run(&self, input: &[f32], output: &mut [f32]) {
        let blocks = input.chunks_exact(self.len * self.inner).zip(output.chunks_exact_mut(self.inner));
        for (block, sums) in blocks {
            if let [sum] = sums {
                *sum = total(block) * self.scale;
                continue;
            }
            sums.fill(0.0);
            for row in block.chunks_exact(self.inner) {
                sums.iter_mut().zip(row).for_each(|(sum, value)| *sum += value * self.scale);
            }
        }
    }
}

/// In lanes, which the compiler can vectorise and which lose less to rounding than one running sum.
fn total(values: &[f32]) -> f32 {
    let (chunks, rest) = values.as_chunks::<LANES>();
    let mut lanes = [0.0; LANES];
    for chunk in chunks {
        lanes.iter_mut().zip(chunk).for_each(|(lane, value)| *lane += value);
    }
    lanes.iter().chain(rest).sum()
}
