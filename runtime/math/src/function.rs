//! Elementwise functions on vectors, good to a few units in the last place. Each passes a NaN on.

use std::f32::consts::{FRAC_2_SQRT_PI, LN_2, LOG2_E};

use fearless_simd::{f32x8, i32x8, prelude::*};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Function {
    Abs,
    Erf,
    Exp,
    Reciprocal,
    Sigmoid,
    Softplus,
    Sqrt,
    Tanh,
}

impl Function {
    #[inline(always)]
    pub fn apply<S: Simd, const VECTORS: usize>(self, values: &mut [f32x8<S>; VECTORS]) {
        macro_rules! each {
            ($function:expr) => {
                for value in values {
                    *value = $function(*value);
                }
            };
        }
        match self {
            Self::Abs => each!(f32x8::abs),
            Self::Erf => each!(erf_with_small_values),
            Self::Exp => each!(exp),
            Self::Reciprocal => each!(f32x8::recip),
            Self::Sigmoid => each!(sigmoid),
            Self::Softplus => each!(softplus),
            Self::Sqrt => each!(f32x8::sqrt),
            Self::Tanh => each!(tanh),
        }
    }
}

/// With `x` second, both x86 and Arm pass a NaN on, and the tests hold them to it.
#[inline(always)]
fn clamp<S: Simd>(x: f32x8<S>, low: f32, high: f32) -> f32x8<S> {
    f32x8::splat(x.simd, high).min(f32x8::splat(x.simd, low).max(x))
}

/// The highest power's coefficient comes first.
#[inline(always)]
fn polynomial<S: Simd, const TERMS: usize>(x: f32x8<S>, coefficients: [f32; TERMS]) -> f32x8<S> {
    let mut sum = f32x8::splat(x.simd, coefficients[0]);
    for &coefficient in &coefficients[1..] {
        sum = sum.mul_add(x, coefficient);
    }
    sum
}

/// 2ⁿ⁻¹, r and 2·(eʳ − 1)/r, where x = n·ln 2 + r. Half the power keeps the largest results finite.
#[inline(always)]
fn exp_parts<S: Simd>(x: f32x8<S>) -> [f32x8<S>; 3] {
    // Adding 1.5·2²³ rounds to a whole number, and leaves it in the lowest bits, with the exponent's bias.
    const ROUNDER: f32 = 12_582_912.0 + 126.0;
    const LN_2_PARTS: [f32; 2] = [355.0 / 512.0, -2.121_944_4e-4];
    let biased = x.mul_add(LOG2_E, ROUNDER);
    let whole = biased - ROUNDER;
    let rest = whole.mul_add(-LN_2_PARTS[1], whole.mul_add(-LN_2_PARTS[0], x));
    let slope = polynomial(rest, [1.667_616e-2, 8.374_595e-2, 0.333_336_63, 0.999_988, 2.0]);
    [(biased.bitcast::<i32x8<S>>() << 23).bitcast(), rest, slope]
}

/// Zero where the result would be about to turn subnormal.
#[inline(always)]
pub fn exp<S: Simd>(x: f32x8<S>) -> f32x8<S> {
    let [half_power, rest, slope] = exp_parts(clamp(x, -87.3, 89.0));
    rest.mul_add(slope, 2.0) * half_power
}

/// The natural logarithm of a positive number. That of zero is about −88.
#[inline(always)]
pub fn ln<S: Simd>(x: f32x8<S>) -> f32x8<S> {
    const ROOT_HALF_BITS: i32 = 0x3F35_04F3;
    // x = m·2ᵉ, with m from √½ to √2.
    let from_root_half = x.bitcast::<i32x8<S>>() - ROOT_HALF_BITS;
    let exponent: f32x8<S> = (from_root_half >> 23).to_float();
    let mantissa: f32x8<S> = ((from_root_half & 0x007F_FFFF) + ROOT_HALF_BITS).bitcast();
    let ratio = (mantissa - 1.0) / (mantissa + 1.0);
    let series = polynomial(ratio * ratio, [2.0 / 7.0, 0.4, 2.0 / 3.0, 2.0]);
    // The product with zero passes a NaN on.
    ratio.mul_add(series, exponent.mul_add(LN_2, x * 0.0))
}

#[inline(always)]
pub fn sigmoid<S: Simd>(x: f32x8<S>) -> f32x8<S> {
    let [half_power, rest, slope] = exp_parts(clamp(-x, -87.3, 89.0));
    rest.mul_add(slope, 2.0).mul_add(half_power, 1.0).recip()
}

/// max(x, 0) + ln(1 + u), where u is e to the −|x|. The logarithm is the series of 2·atanh(u / (2 + u)).
#[inline(always)]
fn softplus<S: Simd>(x: f32x8<S>) -> f32x8<S> {
    let power = exp(-x.abs());
    let ratio = power / (power + 2.0);
    let series =
        polynomial(ratio * ratio, [2.0 / 13.0, 2.0 / 11.0, 2.0 / 9.0, 2.0 / 7.0, 0.4, 2.0 / 3.0, 2.0]);
    ratio.mul_add(series, clamp(x, 0.0, f32::INFINITY))
}

/// Through e²ˣ − 1, which keeps its digits near zero.
#[inline(always)]
pub fn tanh<S: Simd>(x: f32x8<S>) -> f32x8<S> {
    let [half_power, rest, slope] = exp_parts(clamp(x + x, -20.0, 20.0));
    let less_one = (rest * slope).mul_add(half_power, half_power.mul_add(2.0, -1.0));
    less_one / (less_one + 2.0)
}

/// Abramowitz and Stegun's 7.1.28, whose error is absolute.
#[inline(always)]
pub fn erf<S: Simd>(x: f32x8<S>) -> f32x8<S> {
    let coefficients =
        [4.306_38e-5, 2.765_672e-4, 1.520_143e-4, 9.270_527e-3, 4.228_201e-2, 7.052_308e-2, 1.0];
    let mut power = polynomial(x.abs(), coefficients);
    for _ in 0..4 {
        power *= power;
    }
    (f32x8::splat(x.simd, 1.0) - power.recip()).copysign(x)
}

/// As [`erf`], with Taylor's series near zero, where an absolute error would leave no digits.
#[inline(always)]
fn erf_with_small_values<S: Simd>(x: f32x8<S>) -> f32x8<S> {
    let series = polynomial(x * x, [1.0 / 216.0, -1.0 / 42.0, 0.1, -1.0 / 3.0, 1.0]) * x * FRAC_2_SQRT_PI;
    x.abs().simd_lt(f32x8::splat(x.simd, 0.4)).select(series, erf(x))
}

#[cfg(test)]
mod tests {
    use fearless_simd::{Level, dispatch};

    use super::*;

    fn at(level: Level, function: Function, x: f32) -> f32 {
        dispatch!(level, simd => {
            let mut values = [f32x8::splat(simd, x)];
            function.apply(&mut values);
            values[0][0]
        })
    }

    /// By Simpson's rule.
    fn exact_erf(x: f64) -> f64 {
        let (width, bell) = (x.clamp(-6.0, 6.0) / 400.0, |t: f64| (-t * t).exp());
        let strip = |t: f64| (bell(t) + 4.0 * bell(t + width / 2.0) + bell(t + width)) * width / 6.0;
        (0..400).map(|index| strip(f64::from(index) * width)).sum::<f64>() * std::f64::consts::FRAC_2_SQRT_PI
    }

    #[test]
    fn each_is_close_to_the_exact_value() {
        for level in [Level::new(), Level::baseline()] {
            let wide = (-8600..8870).map(|step| step as f32 * 0.01);
            for x in wide.chain((0..30).map(|power| 0.5f32.powi(power))) {
                let (found, x64) = (|function| f64::from(at(level, function, x)), f64::from(x));
                for (function, exact) in [
                    (Function::Exp, x64.exp()),
                    (Function::Sigmoid, 1.0 / (1.0 + (-x64).exp())),
                    (Function::Softplus, x64.exp().ln_1p()),
                    (Function::Tanh, x64.tanh()),
                ] {
                    assert!((found(function) - exact).abs() <= 8e-7 * exact.abs(), "{function:?}({x})");
                }
                assert!(
                    (found(Function::Erf) - exact_erf(x64)).abs() <= 2e-6 * (3.0 * x64.abs()).min(1.0),
                    "erf({x})"
                );
            }
        }
    }

    #[test]
    fn the_logarithm_is_close_to_the_exact_value_and_keeps_a_nan() {
        for level in [Level::new(), Level::baseline()] {
            let found = |x| dispatch!(level, simd => ln(f32x8::splat(simd, x))[0]);
            for x in (-8600..8800).map(|step| (step as f32 * 0.01).exp()) {
                let exact = f64::from(x).ln();
                assert!((f64::from(found(x)) - exact).abs() <= 4e-7 * exact.abs(), "ln({x})");
            }
            assert!(found(f32::NAN).is_nan());
        }
    }

    #[test]
    fn limits_are_reached_and_a_nan_is_kept() {
        for level in [Level::new(), Level::baseline()] {
            for (function, limits) in [
                (Function::Exp, [0.0, f32::INFINITY]),
                (Function::Sigmoid, [0.0, 1.0]),
                (Function::Tanh, [-1.0, 1.0]),
                (Function::Erf, [-1.0, 1.0]),
            ] {
                for far in [120.0, f32::MAX, f32::INFINITY] {
                    assert_eq!([-far, far].map(|x| at(level, function, x)), limits, "{function:?}({far})");
                }
                assert!(at(level, function, f32::NAN).is_nan(), "{function:?}");
            }
        }
    }
}
