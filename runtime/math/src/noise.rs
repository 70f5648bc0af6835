//! Gaussian noise that depends only on its key, and is bit-identical on every processor.
//!
//! Sixteen xoshiro128++ streams run side by side, whatever the width of the vectors, and feed a
//! Box–Muller transform. It uses only operations that IEEE 754 rounds one way: no libm, no approximate
//! reciprocal and no fused multiply-add.

use std::f32::consts::{LN_2, PI};

use fearless_simd::{Level, dispatch, f32x16, i32x16, prelude::*, u32x16};
use rand_xoshiro::{
    SplitMix64, Xoshiro256PlusPlus,
    rand_core::{Rng, SeedableRng},
};

pub const LANES: usize = 16;
/// The normal values that one step of the streams gives: a pair from each lane.
pub const BATCH: usize = 2 * LANES;
/// The batches that are worked on together. They take 4 kB, which stays in the first-level cache between passes.
const BATCHES_PER_PASS: usize = 32;

/// What noise is drawn for. It keeps apart the streams of different users of one seed.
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

    /// Fills `out` with the noise of this key. A longer `out` starts with the same values as a shorter one.
    pub fn fill(&self, purpose: Purpose, episode: u32, tick: u32, out: &mut [f32]) {
        self.draw(purpose, episode, tick).fill(out);
    }

    pub fn draw(&self, purpose: Purpose, episode: u32, tick: u32) -> Draw {
        let mut words = SplitMix64::seed_from_u64(self.key(purpose, episode, tick));
        Draw { states: [(); 4].map(|()| [(); LANES].map(|()| words.next_u32())), level: self.level }
    }

    /// Gives a generator for an episode's draws that are not Gaussian.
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
    pub states: [[u32; LANES]; 4],
    level: Level,
}

impl Draw {
    pub fn fill(&self, out: &mut [f32]) {
        dispatch!(self.level, simd => fill(simd, &self.states, out));
    }
}

/// Sixteen `rand_xoshiro::Xoshiro128PlusPlus` generators, one in each lane.
struct Streams<S: Simd>([u32x16<S>; 4]);

impl<S: Simd> Streams<S> {
    #[inline(always)]
    fn new(simd: S, state: &[[u32; LANES]; 4]) -> Self {
        let mut words = [u32x16::splat(simd, 0); 4];
        for (word, state) in words.iter_mut().zip(state) {
            *word = u32x16::from_slice(simd, state);
        }
        Self(words)
    }

    #[inline(always)]
    fn next(&mut self) -> u32x16<S> {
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
    let mut streams = Streams::new(simd, state);
    for batches in batches.chunks_mut(BATCHES_PER_PASS).chain([std::slice::from_mut(&mut last)]) {
        // Three short loops overlap their iterations far better than one long chain of dependent steps.
        let slots = batches.as_flattened_mut().as_chunks_mut::<LANES>().0;
        for slot in &mut *slots {
            streams.next().bitcast::<f32x16<S>>().store_slice(slot);
        }
        let pairs = slots.as_chunks_mut::<2>().0;
        for [first, _] in &mut *pairs {
            squared_radius(f32x16::from_slice(simd, first).bitcast()).store_slice(first);
        }
        for [first, second] in pairs {
            let (cosine, sine) =
                on_circle(f32x16::from_slice(simd, first).sqrt(), f32x16::from_slice(simd, second).bitcast());
            // A batch has the cosines and the sines of eight lanes, and then those of the other eight.
            let (cosine, sine) = (cosine.split(), sine.split());
            cosine.0.combine(sine.0).store_slice(first);
            cosine.1.combine(sine.1).store_slice(second);
        }
    }
    rest.copy_from_slice(&last[..rest.len()]);
}

/// Computes −2·ln(u), where u is the uniform value that the bits stand for.
#[inline(always)]
fn squared_radius<S: Simd>(radius_bits: u32x16<S>) -> f32x16<S> {
    // u = m·2^e in (0, 1], with m from √½ to √2. The smallest u, 2^−31, gives 6.5 deviations.
    let whole: f32x16<S> = ((radius_bits >> 1) | 1).bitcast::<i32x16<S>>().to_float();
    let from_root_half = whole.bitcast::<i32x16<S>>() - 0x3F35_04F3;
    let exponent: f32x16<S> = ((from_root_half >> 23) - 31).to_float();
    let mantissa: f32x16<S> = ((from_root_half & 0x007F_FFFF) + 0x3F35_04F3).bitcast();
    // ln m = 2·atanh(z)
    let z = (mantissa - 1.0) / (mantissa + 1.0);
    let z2 = z * z;
    let minus_two_ln_m = z * (((z2 * (-4.0 / 7.0) - 4.0 / 5.0) * z2 - 4.0 / 3.0) * z2 - 4.0);
    exponent * (-2.0 * LN_2) + minus_two_ln_m
}

#[inline(always)]
fn on_circle<S: Simd>(radius: f32x16<S>, angle_bits: u32x16<S>) -> (f32x16<S>, f32x16<S>) {
    // An angle within ±π/2 from the top bits, and the lowest bit to reach the other half circle.
    let steps: f32x16<S> = angle_bits.bitcast::<i32x16<S>>().to_float();
    let angle = steps * (PI / 4_294_967_296.0);
    let a2 = angle * angle;
    let sine = angle * (((a2 * -1.836_365_4e-4 + 8.306_325e-3) * a2 - 0.166_648_28) * a2 + 0.999_996_6);
    let cosine = ((a2 * -1.271_209_5e-3 + 4.148_769_3e-2) * a2 - 0.499_912_44) * a2 + 0.999_993_3;
    let radius: f32x16<S> = (radius.bitcast::<u32x16<S>>() ^ (angle_bits << 31)).bitcast();
    (radius * cosine, radius * sine)
}

#[cfg(test)]
mod tests {
    use rand_xoshiro::Xoshiro128PlusPlus;

    use super::*;

    const HALF_LANES: usize = LANES / 2;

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
                let at = lane / HALF_LANES * 2 * HALF_LANES + lane % HALF_LANES;
                for (found, factor) in [(batch[at], cosine), (batch[at + HALF_LANES], sine)] {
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
        for lag in [1, HALF_LANES, LANES, BATCH, 6000] {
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
