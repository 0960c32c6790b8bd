//! The bytes of a block. A report reads a million cells, so each has the same length within its block, and reading one
//! takes no decision.
//!
//! A block is its number of cells in four bytes, the width in bytes of each field, the cells in the order of their keys, and
//! eight zeros. A cell is the fields of a [`Key`] and of [`Amounts`]. All numbers are little-endian.

use anyhow::Context;
use frontend::data::Amounts;

use super::split::Key;
use crate::error::Result;

const FIELDS: usize = 3 + Amounts::NAMES.len();
/// So that eight bytes can be read at any field.
const PADDING: usize = 8;

fn fields((key, amounts): &(Key, Amounts)) -> impl Iterator<Item = u64> {
    [key.project, key.user, key.kind].map(u64::from).into_iter().chain(amounts.values().map(i64::cast_unsigned))
}

pub fn pack(cells: &[(Key, Amounts)]) -> Vec<u8> {
    let mut highest = [0_u64; FIELDS];
    cells.iter().for_each(|cell| highest.iter_mut().zip(fields(cell)).for_each(|(all, value)| *all |= value));
    let widths = highest.map(|value| 8 - (value.leading_zeros() / 8) as u8);
    let mut bytes = [&(cells.len() as u32).to_le_bytes()[..], &widths].concat();
    for (value, width) in cells.iter().flat_map(|cell| fields(cell).zip(widths)) {
        bytes.extend(value.to_le_bytes());
        bytes.truncate(bytes.len() - 8 + usize::from(width));
    }
    bytes.extend([0; PADDING]);
    bytes
}

#[inline]
fn try_unpack<'a>(bytes: &'a [u8], take: &mut impl FnMut(Key, &Amounts)) -> Option<&'a [u8]> {
    let (count, rest) = bytes.split_first_chunk()?;
    let (widths, cells) =
        rest.split_first_chunk::<FIELDS>().filter(|(widths, _)| widths.iter().all(|width| *width <= 8))?;
    let (count, mut length) = (u32::from_le_bytes(*count) as usize, 0);
    let layout = widths.map(|width| {
        length += usize::from(width);
        (length - usize::from(width), u64::MAX.unbounded_shr(64 - 8 * u32::from(width)))
    });
    let rest = cells.get(count * length + PADDING..)?;
    for cell in (0..count).map(|index| &cells[index * length..]) {
        let field =
            |at: usize| cell[layout[at].0..].first_chunk().map_or(0, |bytes| u64::from_le_bytes(*bytes) & layout[at].1);
        let key = Key { project: field(0) as u32, user: field(1) as u32, kind: field(2) as u32 };
        take(key, &Amounts::from_fn(|at| field(3 + at).cast_signed()));
    }
    Some(rest)
}

/// Returns what follows the first block.
#[inline]
pub fn unpack_one<'a>(bytes: &'a [u8], take: &mut impl FnMut(Key, &Amounts)) -> Result<&'a [u8]> {
    Ok(try_unpack(bytes, take).context("the totals are damaged; run `gpuport admin verify --rebuild`")?)
}

/// Of any number of blocks, one after another.
#[inline]
pub fn unpack(mut bytes: &[u8], mut take: impl FnMut(Key, &Amounts)) -> Result {
    while !bytes.is_empty() {
        bytes = unpack_one(bytes, &mut take)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cells_come_back_as_they_were_and_a_block_that_is_cut_short_is_refused() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let (shifts, count) = ([(); FIELDS].map(|()| random.u32(0..=64)), random.usize(0..9));
            let mut cell = || {
                let mut field = |at: usize| random.u64(..).unbounded_shr(shifts[at]);
                let key = Key { project: field(0) as u32, user: field(1) as u32, kind: field(2) as u32 };
                (key, Amounts::from_fn(|at| field(3 + at).cast_signed()))
            };
            let cells = Vec::from_iter((0..count).map(|_| cell()));
            let (bytes, mut read) = (pack(&cells).repeat(2), Vec::new());
            unpack(&bytes, |key, amounts| read.push((key, *amounts))).unwrap();
            assert_eq!(read, cells.repeat(2));
            assert!(unpack(&bytes[..bytes.len() - 1], |_, _| ()).is_err());
        }
    }
}
