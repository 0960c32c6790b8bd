//! The neurons' functions. All are worked out at once with no branch, so that a vector holds neurons of any mix.

pub const COUNT: u8 = 6;
const SIGMOID: i32 = 1;
const TANH: i32 = 2;
const RELU: i32 = 3;
const GAUSSIAN: i32 = 4;
const SOFTSIGN: i32 = 5;

/// Within two units of the last place. It saturates short of overflow, and passes a NaN on.
#[inline(always)]
fn exp(x: f32) -> f32 {
    /// Adding it leaves the nearest whole number in the low bits.
    const ROUNDER: f32 = 12_582_912.0;
    /// ln 2, in two parts.
    const LN_2: [f32; 2] = [0.693_145_75, 1.428_606_8e-6];
    let x = x.clamp(-80.0, 80.0);
    let shifted = x.mul_add(std::f32::consts::LOG2_E, ROUNDER);
    let whole = shifted - ROUNDER;
    let rest = whole.mul_add(-LN_2[1], whole.mul_add(-LN_2[0], x));
    let series =
        rest.mul_add(1.0 / 720.0, 1.0 / 120.0).mul_add(rest, 1.0 / 24.0).mul_add(rest, 1.0 / 6.0).mul_add(rest, 0.5);
    series.mul_add(rest, 1.0).mul_add(rest, 1.0) * f32::from_bits(shifted.to_bits().wrapping_add(127) << 23)
}

#[inline(always)]
fn pick(condition: bool, yes: f32, no: f32) -> f32 {
    std::hint::select_unpredictable(condition, yes, no)
}

#[inline(always)]
pub fn value(code: i32, sum: f32) -> f32 {
    let power = exp(-sum * pick(code == GAUSSIAN, sum, pick(code == TANH, 2.0, 1.0)));
    let above = pick(code == SIGMOID, 1.0, pick(code == TANH, 1.0 - power, sum));
    let below = 1.0 + pick(code == SOFTSIGN, sum.abs(), pick((code == SIGMOID) | (code == TANH), power, 0.0));
    pick(code == GAUSSIAN, power, pick((code == RELU) & (sum < 0.0), 0.0, above / below))
}

#[inline(always)]
pub fn slope(code: i32, sum: f32, value: f32) -> f32 {
    match code {
        SIGMOID => value * (1.0 - value),
        TANH => 1.0 - value * value,
        RELU => f32::from(u8::from(sum > 0.0)),
        GAUSSIAN => -2.0 * sum * value,
        SOFTSIGN => (1.0 - value.abs()).powi(2),
        _ => 1.0,
    }
}
