//! From a solution's digits in base p to its fractions.

use dashu_base::{BitTest, DivRem, Gcd, UnsignedAbs};
use dashu_int::fast_div::ConstDivisor;
use dashu_int::{IBig, UBig};
use rayon::prelude::*;

/// Fractions are taken only if they are this many bits shorter than the digits, which chance is unlikely to bring about.
pub const MARGIN_BITS: usize = 64;

pub struct Fractions {
    pub numerators: Vec<IBig>,
    /// Common to all.
    pub denominator: UBig,
}

/// The denominator of the fraction that `value` stands for, if both of its parts have at most `bits`. That is a convergent of
/// value / modulus, which Euclid's algorithm finds.
fn denominator(value: UBig, modulus: &UBig, bits: usize) -> Option<UBig> {
    let (mut larger, mut smaller, mut before, mut factor) = (modulus.clone(), value, UBig::ZERO, UBig::ONE);
    while smaller.bit_len() > bits {
        let (quotient, rest) = larger.div_rem(&smaller);
        (larger, smaller) = (smaller, rest);
        before += quotient * &factor;
        std::mem::swap(&mut before, &mut factor);
    }
    (factor.bit_len() <= bits).then_some(factor)
}

/// The number with these digits, lowest first. `powers` has the base to the 1, 2, 4 and so on.
fn number(digits: &[i32], powers: &[UBig], prime: i64) -> IBig {
    if digits.len() <= 4 {
        return digits
            .iter()
            .rev()
            .fold(0_i128, |number, digit| number * i128::from(prime) + i128::from(*digit))
            .into();
    }
    let level = (digits.len() - 1).ilog2() as usize;
    let (low, high) = digits.split_at(1 << level);
    number(high, powers, prime) * &powers[level] + number(low, powers, prime)
}

impl Fractions {
    /// `digits` has each unknown's. Nothing if they are too few.
    pub fn find(digits: &[Vec<i32>], prime: i64) -> Option<Self> {
        let count = digits[0].len();
        let powers = Vec::from_iter(
            std::iter::successors(Some(UBig::from(prime as u64)), |power| Some(power.sqr()))
                .take(count.ilog2() as usize + 1),
        );
        let modulus = powers[0].pow(count);
        let (bits, divisor, half) =
            (modulus.bit_len().checked_sub(MARGIN_BITS)? / 2, ConstDivisor::new(modulus.clone()), &modulus >> 1);
        let residue = |value: IBig| match value % &divisor {
            rest if rest < IBig::ZERO => &modulus - rest.unsigned_abs(),
            rest => rest.unsigned_abs(),
        };
        let numerator = |digits: &Vec<i32>, common: &UBig| {
            let scaled = residue(number(digits, &powers, prime) * common);
            let nearest = if scaled > half { IBig::from(scaled) - &modulus } else { scaled.into() };
            if (&nearest).unsigned_abs().bit_len() <= bits { Ok(nearest) } else { Err(nearest) }
        };
        // That of a random mix of the unknowns is nearly always the denominator of them all.
        let mut random = fastrand::Rng::with_seed(count as u64);
        let weights = Vec::from_iter(digits.iter().map(|_| random.i64(1..1 << 16)));
        let mix = (0..count).rev().fold(IBig::ZERO, |mix, place| {
            mix * prime
                + digits.iter().zip(&weights).map(|(digits, weight)| i64::from(digits[place]) * weight).sum::<i64>()
        });
        let mut common = denominator(residue(mix), &modulus, bits)?;
        loop {
            match digits.par_iter().map(|digits| numerator(digits, &common)).collect() {
                Ok(numerators) => return Some(Self { numerators, denominator: common }),
                Err(other) => common *= denominator(residue(other), &modulus, bits).filter(|more| !more.is_one())?,
            }
            if common.bit_len() > bits {
                return None;
            }
        }
    }

    /// In lowest terms. What the denominator shares with any numerator divides what it shares with their product, which is
    /// mostly small, so one long search serves all.
    pub fn texts(&self) -> Vec<String> {
        let (divisor, nonzero) =
            (ConstDivisor::new(self.denominator.clone()), self.numerators.par_iter().filter(|each| !each.is_zero()));
        let product = nonzero.map(UnsignedAbs::unsigned_abs).reduce(|| UBig::ONE, |one, other| one * other % &divisor);
        let (shared, whole) = (product.gcd(&self.denominator), self.denominator.to_string());
        let text = |numerator: &IBig| {
            let factor =
                if numerator.is_zero() { self.denominator.clone() } else { numerator.unsigned_abs().gcd(&shared) };
            match &self.denominator / &factor {
                below if below.is_one() => (numerator / factor).to_string(),
                _ if factor.is_one() => format!("{numerator}/{whole}"),
                below => format!("{}/{below}", numerator / factor),
            }
        };
        self.numerators.par_iter().map(text).collect()
    }
}
