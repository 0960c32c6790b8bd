//! Solves a system exactly, by Dixon's method: the matrix is inverted modulo a prime, which gives the solution one digit in
//! that base after another, until fractions can be read from them that solve the system.

mod fractions;
mod modular;
#[cfg(test)]
mod tests;

use std::io::Write;
use std::path::PathBuf;

use dashu_base::{BitTest, Gcd, UnsignedAbs};
use dashu_int::{IBig, UBig};
use dashu_ratio::RBig;
use fractions::{Fractions, MARGIN_BITS};
use modular::{Matrix, balanced};
use rayon::prelude::*;

use crate::files::{self, Array, Entry, FromNumber, Number, shown};
use crate::gpu::Gpu;
use crate::report::{Progress, Report, timed};
use crate::{Error, Machine, Rate, Result, Work, memory, require};

/// A matrix that is singular modulo so many random primes is taken to be singular.
const PRIMES: usize = 6;
const MAX_SIZE: usize = 30_000;
const MAX_EXPONENT: u32 = 10_000;

#[derive(Debug, clap::Args)]
pub struct Solve {
    /// A square matrix. In Matrix Market, entries may be as long as you like, and fractions such as 2/3
    a: PathBuf,
    /// One or more right-hand sides
    b: PathBuf,
    /// Gets a line for each unknown
    #[arg(long, default_value = "solution.txt", value_parser = files::named_as(&["txt"]))]
    out: PathBuf,
}

/// A decimal such as 0.1 is the fraction that it spells.
fn fraction(text: &str) -> Option<RBig> {
    if let Ok(whole) = text.parse::<i64>() {
        return Some(whole.into());
    } else if let Some((above, below)) = text.split_once('/') {
        return Some(
            fraction(above).filter(|_| !below.contains('/'))? / fraction(below).filter(|below| !below.is_zero())?,
        );
    }
    let (digits, exponent) = text.split_once(['e', 'E', 'd', 'D']).unwrap_or((text, "0"));
    let (whole, decimals) = digits.split_once('.').unwrap_or((digits, ""));
    let exponent = i64::from(exponent.parse::<i32>().ok().filter(|exponent| exponent.unsigned_abs() <= MAX_EXPONENT)?)
        - decimals.len() as i64;
    let digits = Some(decimals)
        .filter(|decimals| decimals.bytes().all(|byte| byte.is_ascii_digit()))
        .map(|decimals| format!("{whole}{decimals}"))?;
    let (value, scale) =
        (IBig::from_str_radix(&digits, 10).ok()?, UBig::from(10_u8).pow(exponent.unsigned_abs() as usize));
    Some(if exponent < 0 { RBig::from_parts(value, scale) } else { (value * scale).into() })
}

impl FromNumber for RBig {
    fn of(number: Number) -> Result<Self, &'static str> {
        match number {
            Number::Whole(value) => Ok(value.into()),
            Number::Float(value) => value.try_into().map_err(|_| "NaN or infinite"),
            Number::Text(text) => fraction(text).ok_or("no integer, decimal or fraction"),
        }
    }
}

impl Entry for RBig {
    fn plus(self, other: Self, negated: bool) -> Self {
        if negated { self - other } else { self + other }
    }
}

/// Of integers, by rows.
pub struct System {
    pub size: usize,
    pub a: Vec<IBig>,
    /// For each right-hand side.
    pub sides: Vec<Vec<IBig>>,
}

fn bits(values: &[IBig]) -> usize {
    values.iter().map(|value| value.unsigned_abs().bit_len()).max().unwrap_or(0)
}

/// Splits integers into pieces of 32 bits that lie around zero. Each value's lowest comes first, then each one's next.
fn limbs(values: &[IBig]) -> Vec<i32> {
    let (mut limbs, mut rest) = (Vec::new(), values.to_vec());
    while limbs.is_empty() || rest.iter().any(|value| !value.is_zero()) {
        limbs.extend(rest.iter_mut().map(|value| {
            let low = u32::try_from(&*value & IBig::from(u32::MAX)).unwrap_or(0).cast_signed();
            *value = (&*value - low) >> 32;
            low
        }));
    }
    limbs
}

/// Each value's, from its limbs.
fn residues<T: Copy + Into<i64> + Sync>(limbs: &[T], count: usize, prime: i64) -> Vec<i64> {
    let residue = |place| {
        limbs[place..]
            .iter()
            .step_by(count)
            .rev()
            .fold(0, |high: i64, low| balanced((high << 32) + (*low).into(), prime).into())
    };
    (0..count).map(residue).collect()
}

impl System {
    /// Each row is multiplied by what clears its denominators.
    fn of(a: Array<RBig>, b: &Array<RBig>) -> Self {
        let (size, mut sides) = (a.rows(), vec![Vec::new(); b.columns()]);
        let mut integers = Vec::with_capacity(size * size);
        for (left, right) in a.values.chunks(size).zip(b.values.chunks(b.columns())) {
            let denominators = left.iter().chain(right).map(RBig::denominator).filter(|below| !below.is_one());
            let common = denominators.fold(UBig::ONE, |common, below| below / (&common).gcd(below) * common);
            let cleared = |entry: &RBig| entry.numerator() * (&common / entry.denominator());
            integers.extend(left.iter().map(cleared));
            sides.iter_mut().zip(right).for_each(|(side, entry)| side.push(cleared(entry)));
        }
        Self { size, a: integers, sides }
    }

    /// By Hadamard's bound, no part of a fraction of the solution has more.
    fn most_bits(&self) -> usize {
        let row = |(index, row): (usize, &[IBig])| {
            let squares = row.iter().chain(self.sides.iter().map(|side| &side[index])).map(IBig::sqr).sum::<UBig>();
            dashu_base::EstimatedLog2::log2_bounds(&(squares + 1_u8)).1 as f64 / 2.0
        };
        self.a.par_chunks(self.size).enumerate().map(row).sum::<f64>() as usize + 2
    }

    fn bytes(&self, bits: usize) -> u64 {
        let limbs = self::bits(&self.a) / 32 + 2;
        memory::size(&[self.size, self.size, 64 + 8 * limbs]).saturating_add(memory::size(&[
            self.size,
            1 + self.sides.len(),
            bits,
        ]))
    }

    fn is_solved_by(&self, side: &[IBig], Fractions { numerators, denominator }: &Fractions) -> bool {
        let is_met = |(row, wanted): (&[IBig], &IBig)| {
            row.iter().zip(numerators).map(|(entry, above)| entry * above).sum::<IBig>() == wanted * denominator
        };
        self.a.par_chunks(self.size).zip(side).all(is_met)
    }

    /// `rest` is what the digits so far leave of the right-hand side, over the power of the prime that they have reached.
    fn lift(&self, [a, inverse]: &[Matrix; 2], side: &[IBig], prime: i64, most_bits: usize) -> Result<Fractions> {
        let (size, mut progress) = (self.size, Progress::new());
        let (mut rest, mut digits) = (Vec::from_iter(limbs(side).into_iter().map(i64::from)), vec![Vec::new(); size]);
        // The mix from which the denominator is read is up to 32 bits longer than any unknown.
        let most = ((2 * (most_bits + 32) + MARGIN_BITS + 2) as f64 / (prime as f64).log2()).ceil() as usize;
        for count in 1..=most {
            let small = Vec::from_iter(residues(&rest, size, prime).into_iter().map(|value| value as i32));
            let digit = Vec::from_iter(inverse.times(&small)?.into_iter().map(|sum| balanced(sum, prime)));
            let taken = a.times(&digit)?;
            rest.resize(rest.len().max(taken.len()), 0);
            for unknown in 0..size {
                // Long division by the prime, which leaves nothing over.
                let mut carried = 0;
                for place in (unknown..rest.len()).step_by(size).rev() {
                    let value = (carried << 32) + rest[place] - taken.get(place).unwrap_or(&0);
                    (rest[place], carried) = (value / prime, value % prime);
                }
                digits[unknown].push(digit[unknown]);
            }
            progress.say(|| format!("digit {count} of at most {most}"));
            // Many systems have a solution that is far shorter than the bound.
            let is_due = count == most || (count >= 8 && count.is_power_of_two() && 3 * count < 2 * most);
            if let Some(found) =
                is_due.then(|| Fractions::find(&digits, prime)).flatten().filter(|found| self.is_solved_by(side, found))
            {
                return Ok(found);
            }
        }
        Err(Error::WrongResult("the fractions that were found do not solve the system".into()))
    }

    /// For each right-hand side. Each solution has been put into the system, exactly.
    pub fn solve(&self, gpu: Option<&dyn Gpu>, seed: u64) -> Result<Vec<Fractions>> {
        let (size, most_bits, mut random) = (self.size, self.most_bits(), fastrand::Rng::with_seed(seed));
        memory::check(self.bytes(most_bits))?;
        // A row of limbs times digits has up to size × 2³¹ × prime / 2, which must leave room in 63 bits for a carry.
        let (limbs, ceiling) = (limbs(&self.a), ((1 << 32) / size as i64).min(1 << 26));
        let is_prime = |number: &i64| (2..=number.isqrt()).all(|factor| number % factor != 0);
        for prime in std::iter::repeat_with(|| random.i64(ceiling / 2..ceiling)).filter(is_prime).take(PRIMES) {
            let Some(inverse) = modular::invert(gpu, residues(&limbs, size * size, prime), size, prime)? else {
                continue;
            };
            let matrices = [Matrix::new(gpu, limbs, size)?, Matrix::new(gpu, inverse, size)?];
            return self.sides.iter().map(|side| self.lift(&matrices, side, prime, most_bits)).collect();
        }
        Err(Error::Problem("A is singular".into()))
    }
}

impl Solve {
    fn read(&self) -> Result<System> {
        let (a, b) = (Array::<RBig>::matrix(&self.a)?, Array::<RBig>::matrix(&self.b)?);
        let shapes = format!("A is {} and B is {}", shown(&a.shape), shown(&b.shape));
        require(a.rows() == a.columns() && a.rows() == b.rows(), || {
            format!("{shapes}, but A must be square, and B have as many rows")
        })?;
        require(a.rows() <= MAX_SIZE, || format!("a system has {MAX_SIZE} unknowns at most"))?;
        Ok(System::of(a, &b))
    }

    /// Each digit reads two matrices, and the long arithmetic at the end takes about as long again.
    pub(crate) fn work(&self) -> Result<Work> {
        let system = self.read()?;
        let (most_bits, entries) = (system.most_bits(), system.a.len() as f64);
        let digits = (system.sides.len() * most_bits / 11) as f64;
        Ok(Work {
            amount: entries * (16.0 * digits + 8.0 * system.size as f64),
            rate: Rate::Bandwidth,
            bytes: system.bytes(most_bits),
            result_bytes: memory::size(&[system.size, system.sides.len(), most_bits]) * 3 / 5,
            ..Work::NONE
        })
    }

    pub(crate) fn run(&self, machine: &Machine) -> Result<Report> {
        let (system, gpu) = (self.read()?, machine.gpu()?);
        let solve = || Ok(Vec::from_iter(system.solve(gpu, fastrand::u64(..))?.iter().map(Fractions::texts)));
        let (columns, seconds) = timed(machine.repeat, solve)?;
        let line = |unknown: usize| Vec::from_iter(columns.iter().map(|column| column[unknown].as_str())).join(" ");
        files::write(&self.out, |file| (0..system.size).try_for_each(|unknown| writeln!(file, "{}", line(unknown))))?;
        let digits = columns.iter().flatten().map(String::len).sum::<usize>() as f64;
        let report = Report::new(
            format!("Solved {0} × {0} exactly", system.size),
            machine,
            seconds,
            (digits / 1e6, "million digits/s"),
        );
        Ok(Report { residual: Some(0.0), note: Some("Verified in exact arithmetic".into()), ..report })
    }
}

/// With entries of so many bits, half of them zero.
pub fn random(size: usize, bits: usize, seed: u64) -> System {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut entry = |is_kept: bool| {
        let magnitude = UBig::from_le_bytes(&Vec::from_iter((0..bits.div_ceil(8)).map(|_| random.u8(..))))
            >> (bits.next_multiple_of(8) - bits);
        IBig::from(magnitude + 1_u8) * (random.i8(0..2) * 2 - 1) * u8::from(is_kept || random.bool())
    };
    let a = (0..size * size).map(|place| entry(place % size == (place / size + 1) % size)).collect();
    System { size, a, sides: (0..2).map(|_| (0..size).map(|_| entry(false)).collect()).collect() }
}
