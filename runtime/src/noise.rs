//! Gaussian noise that depends only on its key, and is bit-identical on every processor.
//!
//! Sixteen xoshiro128++ streams run side by side, whatever the width of the vectors, and feed a
//! Box–Muller transform. It uses only operations that IEEE 754 rounds one way: no libm, no approximate
//! reciprocal and no fused multiply-add.

use std::f32::consts::{LN_2, PI};

use fearless_simd::{Level, dispatch, f32x8, i32x8, prelude::*, u32x8};
use rand_xoshiro::{
    SplitMix64, Xoshiro256PlusPlus,
    rand_core::{Rng, SeedableRng},
};

const VECTOR_LANES: usize = 8;
const VECTORS: usize = 2;
pub(crate) const LANES: usize = VECTORS * VECTOR_LANES;
/// Each lane gives a pair of normals at a time.
pub(crate) const BATCH: usize = 2 * LANES;
/// 4 kB, which stays in the first-level cache between the passes over it.
const BATCHES_PER_PASS: usize = 32;

/// Keeps apart the streams of different users of one seed.
#[derive(Clone, Copy)]
pub enum Purpose {
    Renoise,
    Prior,
    Check,
    Plant,
    Baseline,
    Brownian,
    Probe,
}

#[derive(Clone, Copy)]
pub struct Noise {
    seed: u64,
    level: Level,
}

impl Noise {
    pub fn new(seed: u64) -> Self {
        Self { seed, level: Level::new() }
    }

    /// A longer `out` starts with the same values as a shorter one.
    pub fn fill(&self, purpose: Purpose, episode: u32, tick: u32, out: &mut [f32]) {
        self.draw(purpose, episode, tick).fill(out);
    }

    pub fn draw(&self, purpose: Purpose, episode: u32, tick: u32) -> Draw {
        let mut words = SplitMix64::seed_from_u64(self.key(purpose, episode, tick));
        Draw { states: [(); 4].map(|()| [(); LANES].map(|()| words.next_u32())), level: self.level }
    }

    /// For an episode's draws that are not Gaussian.
    pub fn generator(&self, purpose: Purpose, episode: u32) -> Xoshiro256PlusPlus {
        Xoshiro256PlusPlus::seed_from_u64(self.key(purpose, episode, 0))
    }

    fn key(&self, purpose: Purpose, episode: u32, tick: u32) -> u64 {
        let mix = |state: u64, part: u64| SplitMix64::seed_from_u64(state).next_u64() ^ part;
        [purpose as u64, episode.into(), tick.into(), 0].into_iter().fold(self.seed, mix)
    }
}

/// The noise of one key, not yet written anywhere.
pub struct Draw {
    /// The four state words of each lane.
    pub(crate) states: [[u32; LANES]; 4],
    level: Level,
}

impl Draw {
    pub fn fill(&self, out: &mut [f32]) {
        dispatch!(self.level, simd => fill(simd, &self.states, out));
    }
}

/// `rand_xoshiro::Xoshiro128PlusPlus`, a lane each.
struct Streams<S: Simd>([u32x8<S>; 4]);

impl<S: Simd> Streams<S> {
    #[inline(always)]
    fn new(simd: S, state: &[[u32; LANES]; 4], vector: usize) -> Self {
        let lanes = vector * VECTOR_LANES..(vector + 1) * VECTOR_LANES;
        let mut words = [u32x8::splat(simd, 0); 4];
        for (word, state) in words.iter_mut().zip(state) {
            *word = u32x8::from_slice(simd, &state[lanes.clone()]);
        }
        Self(words)
    }

    #[inline(always)]
    fn next(&mut self) -> u32x8<S> {
        let [a, b, c, d] = self.0;
        let (sum, c, d) = (a + d, c ^ a, d ^ b);
        self.0 = [a ^ d, b ^ c, c ^ (b << 9), (d << 11) | (d >> 21)];
        ((sum << 7) | (sum >> 25)) + a
    }
}

#[inline(always)]
fn fill<S: Simd>(simd: S, state: &[[u32; LANES]; 4], out: &mut [f32]) {
    let (batches, rest) = out.as_chunks_mut::<BATCH>();
    let mut last = [0.0; BATCH];
    let mut streams: [_; VECTORS] = [Streams::new(simd, state, 0), Streams::new(simd, state, 1)];
    for batches in batches.chunks_mut(BATCHES_PER_PASS).chain([std::slice::from_mut(&mut last)]) {
        // Three short loops overlap their iterations far better than one long chain of dependent steps.
        for (vector, streams) in streams.iter_mut().enumerate() {
            for batch in &mut *batches {
                for slot in &mut batch.as_chunks_mut::<VECTOR_LANES>().0[2 * vector..][..2] {
                    streams.next().bitcast::<f32x8<S>>().store_slice(slot);
                }
            }
        }
        let pairs = batches.as_flattened_mut().as_chunks_mut::<VECTOR_LANES>().0.as_chunks_mut::<2>().0;
        for [first, _] in &mut *pairs {
            squared_radius(f32x8::from_slice(simd, first).bitcast()).store_slice(first);
        }
        for [first, second] in pairs {
            let (cosine, sine) =
                on_circle(f32x8::from_slice(simd, first).sqrt(), f32x8::from_slice(simd, second).bitcast());
            cosine.store_slice(first);
            sine.store_slice(second);
        }
    }
    rest.copy_from_slice(&last[..rest.len()]);
}

/// −2·ln(u)
#[inline(always)]
fn squared_radius<S: Simd>(radius_bits: u32x8<S>) -> f32x8<S> {
    // u = m·2^e in (0, 1], with m from √½ to √2. The smallest u, 2^−31, gives 6.5 deviations.
    let whole: f32x8<S> = ((radius_bits >> 1) | 1).bitcast::<i32x8<S>>().to_float();
    let from_root_half = whole.bitcast::<i32x8<S>>() - 0x3F35_04F3;
    let exponent: f32x8<S> = ((from_root_half >> 23) - 31).to_float();
    let mantissa: f32x8<S> = ((from_root_half & 0x007F_FFFF) + 0x3F35_04F3).bitcast();
    // ln m = 2·atanh(z)
    let z = (mantissa - 1.0) / (mantissa + 1.0);
    let z2 = z * z;
    let minus_two_ln_m = z * (((z2 * (-4.0 / 7.0) - 4.0 / 5.0) * z2 - 4.0 / 3.0) * z2 - 4.0);
    exponent * (-2.0 * LN_2) + minus_two_ln_m
}

#[inline(always)]
fn on_circle<S: Simd>(radius: f32x8<S>, angle_bits: u32x8<S>) -> (f32x8<S>, f32x8<S>) {
    // An angle within ±π/2 from the top bits, and the lowest bit to reach the other half circle.
    let steps: f32x8<S> = angle_bits.bitcast::<i32x8<S>>().to_float();
    let angle = steps * (PI / 4_294_967_296.0);
    let a2 = angle * angle;
    let sine = angle * (((a2 * -1.836_365_4e-4 + 8.306_325e-3) * a2 - 0.166_648_28) * a2 + 0.999_996_6);
    let cosine = ((a2 * -1.271_209_5e-3 + 4.148_769_3e-2) * a2 - 0.499_912_44) * a2 + 0.999_993_3;
    let radius: f32x8<S> = (radius.bitcast::<u32x8<S>>() ^ (angle_bits << 31)).bitcast();
    (radius * cosine, radius * sine)
}

#[cfg(test)]
mod tests {
    use rand_xoshiro::Xoshiro128PlusPlus;

    use super::*;

    fn draw(noise: Noise, tick: u32, len: usize) -> Vec<f32> {
        let mut out = vec![0.0; len];
        noise.fill(Purpose::Renoise, 1, tick, &mut out);
        out
    }

    #[test]
    fn each_lane_is_box_muller_on_the_library_generator() {
        let noise = Noise::new(7);
        let (state, found) = (noise.draw(Purpose::Renoise, 1, 2).states, draw(noise, 2, 2000 * BATCH));
        for lane in 0..LANES {
            let seed: Vec<_> = state.iter().flat_map(|word| word[lane].to_le_bytes()).collect();
            let mut stream = Xoshiro128PlusPlus::from_seed(seed.try_into().unwrap());
            for batch in found.chunks(BATCH) {
                let uniform = f64::from(((stream.next_u32() >> 1) | 1) as f32) / 2f64.powi(31);
                let bits = stream.next_u32();
                let turns = f64::from(bits as i32) / 2f64.powi(33) + f64::from(bits & 1) / 2.0;
                let (sine, cosine) = (turns * std::f64::consts::TAU).sin_cos();
                let at = lane / VECTOR_LANES * 2 * VECTOR_LANES + lane % VECTOR_LANES;
                for (found, factor) in [(batch[at], cosine), (batch[at + VECTOR_LANES], sine)] {
                    assert!((f64::from(found) - (-2.0 * uniform.ln()).sqrt() * factor).abs() < 5e-5);
                }
            }
        }
    }

    #[test]
    fn ticks_are_standard_normal_and_unrelated() {
        let ticks: Vec<_> = (0..200).map(|tick| draw(Noise::new(0), tick, 6000)).collect();
        let mean = |terms: &mut dyn Iterator<Item = f32>| terms.map(f64::from).sum::<f64>() / 1.2e6;
        let moment = |power| mean(&mut ticks.iter().flatten().map(|value| value.powi(power)));
        assert!(moment(1).abs() < 0.004 && (moment(2) - 1.0).abs() < 0.006 && (moment(4) - 3.0).abs() < 0.04);
        let flat = ticks.concat();
        for lag in [1, VECTOR_LANES, LANES, BATCH, 6000] {
            assert!(mean(&mut flat.iter().zip(&flat[lag..]).map(|(a, b)| a * b)).abs() < 0.004, "lag {lag}");
        }
    }

    #[test]
    fn bits_are_pinned_on_every_instruction_set() {
        let baseline = Noise { seed: 3, level: Level::baseline() };
        let found = draw(Noise::new(3), 5, 1001);
        assert_eq!(found, draw(baseline, 5, 1001));
        assert_eq!(found[..37], draw(baseline, 5, 37));
        assert_eq!(crc32fast::hash(bytemuck::cast_slice(&found)), 1_335_804_471);
    }
}
