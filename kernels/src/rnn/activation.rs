//! The neurons' functions. All are worked out at once with no branch, so that a vector holds neurons of any mix.

pub const COUNT: u8 = 6;
const SIGMOID: i32 = 1;
const TANH: i32 = 2;
const RELU: i32 = 3;
const GAUSSIAN: i32 = 4;
const SOFTSIGN: i32 = 5;

/// Its relative error is below 3e-7. It saturates short of overflow, and passes a NaN on.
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
    // In pairs, which need not wait for each other.
    let (square, [low, high]) = (rest * rest, [rest.mul_add(1.0 / 6.0, 0.5), rest.mul_add(1.0 / 120.0, 1.0 / 24.0)]);
    let series = square.mul_add(1.0 / 720.0, high).mul_add(square, low).mul_add(square, rest + 1.0);
    series * f32::from_bits(shifted.to_bits().wrapping_add(127) << 23)
}

#[inline(always)]
fn pick(condition: bool, yes: f32, no: f32) -> f32 {
    std::hint::select_unpredictable(condition, yes, no)
}

#[inline(always)]
fn exponent(code: i32, sum: f32) -> f32 {
    -sum * pick(code == GAUSSIAN, sum, pick(code == TANH, 2.0, 1.0))
}

#[inline(always)]
fn from_power(code: i32, sum: f32, power: f32) -> f32 {
    let above = pick(code == SIGMOID, 1.0, pick(code == TANH, 1.0 - power, sum));
    let below = 1.0 + pick(code == SOFTSIGN, sum.abs(), pick((code == SIGMOID) | (code == TANH), power, 0.0));
    pick(code == GAUSSIAN, power, pick((code == RELU) & (sum < 0.0), 0.0, above / below))
}

#[inline(always)]
pub fn value(code: i32, sum: f32) -> f32 {
    from_power(code, sum, exp(exponent(code, sum)))
}

/// Each step of a function waits for the last. In three short passes, the processor works on several vectors meanwhile.
#[inline(always)]
pub fn values(codes: &[i32], sums: &[f32], powers: &mut [f32], values: &mut [f32]) {
    let neurons = || codes.iter().zip(sums);
    powers.iter_mut().zip(neurons()).for_each(|(power, (code, sum))| *power = exponent(*code, *sum));
    powers.iter_mut().for_each(|power| *power = exp(*power));
    for ((value, power), (code, sum)) in values.iter_mut().zip(powers).zip(neurons()) {
        *value = from_power(*code, *sum, *power);
    }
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

#[cfg(test)]
mod tests {
    #[test]
    fn exp_is_as_exact_as_it_says() {
        for x in (-80_000..80_000).map(|step| step as f32 / 1000.0) {
            assert!((f64::from(super::exp(x)) / f64::from(x).exp() - 1.0).abs() < 3e-7, "{x}");
        }
    }
}
