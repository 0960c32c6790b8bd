//! The neurons' functions. All are one formula with other terms, so that a vector holds neurons of any mix:
//!
//! ```text
//! p = 2^(z · (rate − [z] · log₂ e))        value = (constant + share · p + [max(z, floor)]) / (1 + [p] + [|z|])
//! ```
//!
//! A function leaves out those parts in brackets that it does not need, by a mask. A factor of 0 would turn ∞ into NaN.

use std::f32::consts::{LN_2, LOG2_E};

pub const COUNT: u8 = 6;
pub const LANES: usize = 16;
const SIGMOID: u8 = 1;
const TANH: u8 = 2;
const RELU: u8 = 3;
const GAUSSIAN: u8 = 4;
const SOFTSIGN: u8 = 5;

/// The terms of `N` neurons.
#[derive(Clone, Copy)]
#[repr(align(64))]
pub struct Terms<const N: usize> {
    rate: [f32; N],
    constant: [f32; N],
    share: [f32; N],
    floor: [f32; N],
    sum_in_rate: [u32; N],
    sum_above: [u32; N],
    power_below: [u32; N],
    sum_below: [u32; N],
}

/// Its relative error is below 3e-7. It saturates short of overflow, and passes a NaN on.
#[inline(always)]
fn power_of_two(x: f32) -> f32 {
    /// Adding it leaves the nearest whole number, plus the bias of an exponent, in the low bits.
    const ROUNDER: f32 = 12_582_912.0 + 127.0;
    /// Fitted from -0.5 to 0.5, after a first term of 1.
    const SERIES: [f32; 5] = [LN_2, 0.240_222_81, 0.055_505_6, 0.009_669_709, 0.001_330_026_4];
    let x = x.clamp(-115.0, 115.0);
    let shifted = x + ROUNDER;
    let rest = x - (shifted - ROUNDER);
    // In pairs, which need not wait for each other.
    let [low, middle, high] = [(SERIES[0], 1.0), (SERIES[2], SERIES[1]), (SERIES[4], SERIES[3])]
        .map(|(factor, term)| rest.mul_add(factor, term));
    high.mul_add(rest * rest, middle).mul_add(rest * rest, low) * f32::from_bits(shifted.to_bits() << 23)
}

#[inline(always)]
fn masked(value: f32, mask: u32) -> f32 {
    f32::from_bits(value.to_bits() & mask)
}

impl<const N: usize> Terms<N> {
    pub fn of(codes: [u8; N]) -> Self {
        let number = |each: [f32; COUNT as usize]| codes.map(|code| each[usize::from(code)]);
        let mask = |those: &[u8], mask: u32| codes.map(|code| if those.contains(&code) { mask } else { 0 });
        Self {
            rate: number([1.0, 1.0, 2.0, 1.0, 0.0, 1.0].map(|rate| -rate * LOG2_E)),
            constant: number([0.0, 1.0, 1.0, 0.0, 0.0, 0.0]),
            share: number([0.0, 0.0, -1.0, 0.0, 1.0, 0.0]),
            floor: codes.map(|code| if code == RELU { 0.0 } else { f32::NEG_INFINITY }),
            sum_in_rate: mask(&[GAUSSIAN], !0),
            sum_above: mask(&[0, RELU, SOFTSIGN], !0),
            power_below: mask(&[SIGMOID, TANH], !0),
            sum_below: mask(&[SOFTSIGN], !0 >> 1),
        }
    }

    #[inline(always)]
    fn power(&self, at: usize, sum: f32) -> f32 {
        power_of_two(sum * masked(sum, self.sum_in_rate[at]).mul_add(-LOG2_E, self.rate[at]))
    }

    #[inline(always)]
    fn quotient(&self, at: usize, sum: f32, power: f32) -> f32 {
        let floored = if sum < self.floor[at] { self.floor[at] } else { sum };
        let above = self.share[at].mul_add(power, self.constant[at]) + masked(floored, self.sum_above[at]);
        above / (1.0 + masked(sum, self.sum_below[at]) + masked(power, self.power_below[at]))
    }
}

impl Terms<1> {
    #[inline(always)]
    pub fn value(&self, sum: f32) -> f32 {
        self.quotient(0, sum, self.power(0, sum))
    }
}

/// Each step of the formula waits for the last. In two short passes, the processor works on several vectors meanwhile.
#[inline(always)]
pub fn values(terms: &[Terms<LANES>], sums: &[[f32; LANES]], values: &mut [[f32; LANES]]) {
    for ((terms, &sums), powers) in terms.iter().zip(sums).zip(&mut *values) {
        let mut found = [0.0; LANES];
        for at in 0..LANES {
            found[at] = terms.power(at, sums[at]);
        }
        *powers = found;
    }
    for ((terms, &sums), values) in terms.iter().zip(sums).zip(values) {
        let mut found = *values;
        for at in 0..LANES {
            found[at] = terms.quotient(at, sums[at], found[at]);
        }
        *values = found;
    }
}

#[inline(always)]
pub fn slope(code: u8, sum: f32, value: f32) -> f32 {
    match code {
        SIGMOID => value * (1.0 - value),
        TANH => 1.0 - value * value,
        RELU => f32::from(u8::from(sum > 0.0)),
        GAUSSIAN => -2.0 * sum * value,
        SOFTSIGN => (1.0 - value.abs()).powi(2),
        _ => 1.0,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn powers_are_as_exact_as_is_said() {
        for x in (-115_000..115_000).map(|step| step as f32 / 1000.0) {
            assert!((f64::from(power_of_two(x)) / f64::from(x).exp2() - 1.0).abs() < 3e-7, "{x}");
        }
    }

    #[test]
    fn functions_saturate_at_infinity_and_pass_a_nan_on() {
        let at = |sum: f32| [0, SIGMOID, TANH, RELU, GAUSSIAN].map(|code| Terms::of([code]).value(sum));
        assert_eq!(at(f32::INFINITY).map(f32::round), [f32::INFINITY, 1.0, 1.0, f32::INFINITY, 0.0]);
        assert_eq!(at(f32::NEG_INFINITY).map(f32::round), [f32::NEG_INFINITY, 0.0, -1.0, 0.0, 0.0]);
        assert_eq!(at(0.0), [0.0, 0.5, 0.0, 0.0, 1.0]);
        assert!(at(f32::NAN).into_iter().all(f32::is_nan));
    }
}
