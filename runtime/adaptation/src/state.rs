//! State as a flat list of numbers, which is how keyframes and bundles hold it.

use bytemuck::Pod;

/// Something whose whole state is f32 values. None of them is infinite, since a recording keeps only NaN.
pub trait State {
    /// Shows `visit` each part of the state, always in the same order.
    fn visit(&mut self, visit: &mut dyn FnMut(&mut [f32]));

    fn saved_len(&mut self) -> usize {
        let mut len = 0;
        self.visit(&mut |part| len += part.len());
        len
    }

    fn save(&mut self, out: &mut Vec<f32>) {
        self.visit(&mut |part| out.extend_from_slice(part));
    }

    /// Takes what `save` gave, and returns whether it has the right length. If not, nothing changes.
    fn restore(&mut self, mut saved: &[f32]) -> bool {
        let fits = saved.len() == self.saved_len();
        if fits {
            self.visit(&mut |part| {
                part.copy_from_slice(saved.split_off(..part.len()).expect("the length was checked"))
            });
        }
        fits
    }
}

/// Shows structs that hold only f32 values as those values.
pub fn numbers<T: Pod>(parts: &mut [T]) -> &mut [f32] {
    bytemuck::cast_slice_mut(parts)
}

pub fn numbers_of<T: Pod>(part: &mut T) -> &mut [f32] {
    numbers(std::slice::from_mut(part))
}

/// Makes so many zeroed structs. They are written, since the system may leave fresh zeros unmapped until a tick does.
pub fn mapped<T: Pod>(count: usize) -> Vec<T> {
    let mut parts = Vec::with_capacity(count);
    parts.resize(std::hint::black_box(count), T::zeroed());
    std::hint::black_box(parts)
}
