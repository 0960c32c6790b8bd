//! A sparse matrix in slices of 32 rows. A slot holds one entry of each row, whose column is the slot's base, plus the row's
//! place in the slice, plus an offset of 0, 8, 16 or 32 bits: as few as the slice needs. Values are f32 where that loses
//! nothing. Rows that are far longer than their neighbours have the rest in a tail.

use std::io::{self, Seek, Write};
use std::ops::Range;

use rayon::prelude::*;

use crate::Result;
use crate::files::numpy::{Archive, NewArchive};

pub const ROWS: usize = 32;
const VERSION: u64 = 1;
/// In a slice with no offsets. Finding them takes the square of their number.
const MOST_DIAGONALS: usize = 4096;

/// A row, a column and a value.
pub type Triplet = (u32, u32, f64);

pub enum Values {
    Single(Vec<f32>),
    Double(Vec<f64>),
}

pub struct Packed {
    pub rows: usize,
    pub columns: usize,
    /// Without padding.
    pub entries: usize,
    /// For each slice, and once more at the end: its first slot, byte of offsets and entry of the tail, and an offset's bytes.
    pub slices: Vec<[u64; 4]>,
    pub bases: Vec<i32>,
    pub offsets: Vec<u8>,
    pub values: Values,
    /// Each one's row and column.
    pub tail: Vec<[u32; 2]>,
    pub tail_values: Vec<f64>,
}

#[derive(Default)]
struct Slice {
    entries: usize,
    width: usize,
    bases: Vec<i32>,
    offsets: Vec<u8>,
    values: Vec<f64>,
    tail: Vec<Triplet>,
}

impl Slice {
    /// From entries in order.
    fn of(entries: &[Triplet], columns: usize) -> Self {
        let rows = Vec::from_iter(entries.chunk_by(|one, next| one.0 == next.0));
        let (lane, diagonal) = (
            |entry: &Triplet| entry.0 as usize % ROWS,
            |entry: &Triplet| entry.1 as i32 - (entry.0 as usize % ROWS) as i32,
        );
        let slots = rows.iter().map(|row| row.len()).max().unwrap_or(0).min(2 * entries.len() / ROWS + 2);
        let mut diagonals = Vec::new();
        let are_few = entries.iter().map(diagonal).all(|first| {
            if let Err(place) = diagonals.binary_search(&first) {
                diagonals.insert(place, first);
            }
            diagonals.len() <= (slots + slots / 4).min(MOST_DIAGONALS)
        });
        if are_few && diagonals.iter().all(|first| *first >= 0 && *first as usize + ROWS <= columns) {
            let mut values = vec![0.0; diagonals.len() * ROWS];
            entries.iter().for_each(|entry| {
                values[diagonals.partition_point(|other| *other < diagonal(entry)) * ROWS + lane(entry)] = entry.2
            });
            return Self { bases: diagonals, values, ..Self::default() };
        }
        let (mut this, mut offsets) = (Self { values: vec![0.0; slots * ROWS], ..Self::default() }, Vec::new());
        for slot in 0..slots {
            // A row with no entry here multiplies a neighbour's column by 0.
            let entries = rows.iter().filter_map(|row| row.get(slot));
            let spare = entries.clone().next().map_or(0, |entry| entry.1 as i32);
            let mut diagonals: [i32; ROWS] = std::array::from_fn(|lane| spare - lane as i32);
            entries.for_each(|entry| {
                (diagonals[lane(entry)], this.values[slot * ROWS + lane(entry)]) = (diagonal(entry), entry.2)
            });
            let base = diagonals.into_iter().min().unwrap_or(0);
            this.bases.push(base);
            offsets.extend(diagonals.map(|diagonal| diagonal.abs_diff(base)));
        }
        this.width =
            [1, 2].into_iter().find(|bytes| offsets.iter().all(|offset| offset >> (8 * bytes) == 0)).unwrap_or(4);
        this.offsets =
            offsets.into_iter().flat_map(|offset| offset.to_le_bytes().into_iter().take(this.width)).collect();
        Self { tail: rows.iter().flat_map(|row| row.iter().skip(slots)).copied().collect(), ..this }
    }
}

/// The offset at a place among a slice's.
#[inline(always)]
pub fn offset<const WIDTH: usize>(offsets: &[u8], place: usize) -> usize {
    let mut bytes = [0; 4];
    bytes[..WIDTH].copy_from_slice(&offsets[place * WIDTH..][..WIDTH]);
    u32::from_le_bytes(bytes) as usize
}

/// Puts entries in order, and adds up those that stand in one place.
fn tidy(entries: &mut Vec<Triplet>) {
    if entries.is_sorted_by(|one, next| (one.0, one.1) < (next.0, next.1)) {
        return;
    }
    entries.sort_unstable_by(|one, other| (one.0, one.1).cmp(&(other.0, other.1)).then(one.2.total_cmp(&other.2)));
    entries.dedup_by(|later, first| {
        let is_same = (later.0, later.1) == (first.0, first.1);
        first.2 += if is_same { later.2 } else { 0.0 };
        is_same
    });
}

impl Values {
    fn extend(&mut self, more: &[f64]) {
        match self {
            Self::Double(values) => values.extend(more),
            Self::Single(values) if more.iter().all(|value| f64::from(*value as f32) == *value) => {
                values.extend(more.iter().map(|value| *value as f32))
            }
            Self::Single(values) => {
                *self = Self::Double(values.iter().copied().map(f64::from).chain(more.iter().copied()).collect())
            }
        }
    }
}

impl Packed {
    pub fn of(shape: [usize; 2], mut entries: Vec<Triplet>) -> Self {
        entries.par_sort_unstable_by_key(|entry| entry.0 as usize / ROWS);
        let start = |row| entries.partition_point(|entry| (entry.0 as usize) < row);
        Self::by_rows(shape, |rows| entries[start(rows.start)..start(rows.end)].into())
    }

    /// `within` gives the entries of one slice's rows, in any order. Those that stand in one place are added up.
    pub fn by_rows([rows, columns]: [usize; 2], within: impl Fn(Range<usize>) -> Vec<Triplet> + Sync) -> Self {
        let (entries, slices, bases, offsets, tail, tail_values) = Default::default();
        let values = Values::Single(Vec::new());
        let mut this = Self { rows, columns, entries, slices, bases, offsets, values, tail, tail_values };
        let slice = |index: usize| {
            let mut entries = within(rows.min(index * ROWS)..rows.min((index + 1) * ROWS));
            tidy(&mut entries);
            Slice { entries: entries.len(), ..Slice::of(&entries, columns) }
        };
        let count = rows.div_ceil(ROWS) + 1;
        for first in (0..count).step_by(4096) {
            for slice in (first..count.min(first + 4096)).into_par_iter().map(slice).collect::<Vec<_>>() {
                this.entries += slice.entries;
                this.slices.push(
                    [this.bases.len(), this.offsets.len(), this.tail.len(), slice.width].map(|number| number as u64),
                );
                this.bases.extend(slice.bases);
                this.offsets.extend(slice.offsets);
                this.values.extend(&slice.values);
                this.tail.extend(slice.tail.iter().map(|entry| [entry.0, entry.1]));
                this.tail_values.extend(slice.tail.iter().map(|entry| entry.2));
            }
        }
        this
    }

    pub fn value_bytes(&self) -> &[u8] {
        match &self.values {
            Values::Single(values) => bytemuck::cast_slice(values),
            Values::Double(values) => bytemuck::cast_slice(values),
        }
    }

    /// What one product reads and writes.
    pub fn traffic(&self) -> usize {
        self.value_bytes().len()
            + self.offsets.len()
            + 4 * self.bases.len()
            + 16 * self.tail.len()
            + 9 * self.rows
            + 8 * self.columns
    }

    pub fn write(&self, to: impl Write + Seek) -> io::Result<()> {
        let archive = NewArchive::new(to)
            .add("gpuport_sparse", &[VERSION, self.rows as u64, self.columns as u64, self.entries as u64])?
            .add("slices", self.slices.as_flattened())?
            .add("bases", &self.bases)?
            .add("offsets", &self.offsets)?
            .add("tail", self.tail.as_flattened())?
            .add("tail_values", &self.tail_values)?;
        match &self.values {
            Values::Single(values) => archive.add("single", values),
            Values::Double(values) => archive.add("double", values),
        }?
        .finish()
    }

    pub fn read(archive: &mut Archive) -> Result<Self> {
        let [VERSION, rows, columns, entries] = archive.own::<u64>("gpuport_sparse")?[..] else {
            return Err("a later gpuport has packed it".into());
        };
        let this = Self {
            rows: rows as usize,
            columns: columns as usize,
            entries: entries as usize,
            slices: archive.own("slices")?.as_chunks().0.into(),
            bases: archive.own("bases")?,
            offsets: archive.own("offsets")?,
            values: if archive.has("single") {
                Values::Single(archive.own("single")?)
            } else {
                Values::Double(archive.own("double")?)
            },
            tail: archive.own("tail")?.as_chunks().0.into(),
            tail_values: archive.own("tail_values")?,
        };
        if this.is_sound() { Ok(this) } else { Err("it is damaged".into()) }
    }

    /// A GPU checks no index.
    fn is_sound(&self) -> bool {
        let (count, finite) = match &self.values {
            Values::Single(values) => (values.len(), values.iter().all(|value| value.is_finite())),
            Values::Double(values) => (values.len(), values.iter().all(|value| value.is_finite())),
        };
        let slice = |(index, pair): (usize, &[[u64; 4]])| {
            let ([slot, byte, entry, width], [next_slot, next_byte, next_entry, _]) =
                (pair[0].map(|number| number as usize), pair[1].map(|number| number as usize));
            let (bases, offsets, tail) = (
                self.bases.get(slot..next_slot)?,
                self.offsets.get(byte..next_byte)?,
                self.tail.get(entry..next_entry)?,
            );
            let read = [offset::<0>, offset::<1>, offset::<2>, offset::<4>]
                [[0, 1, 2, 4].into_iter().position(|bytes| bytes == width)?];
            let is_column = |place: usize| {
                (0..self.columns as i64)
                    .contains(&(i64::from(bases[place / ROWS]) + (place % ROWS + read(offsets, place)) as i64))
            };
            let is_own = |[row, column]: &[u32; 2]| {
                *row as usize / ROWS == index && (*row as usize) < self.rows && (*column as usize) < self.columns
            };
            Some(
                byte % ROWS == 0
                    && offsets.len() == bases.len() * ROWS * width
                    && (0..bases.len() * ROWS).all(is_column)
                    && tail.iter().all(is_own),
            )
        };
        (self.slices.len(), count, self.tail_values.len())
            == (self.rows.div_ceil(ROWS) + 1, self.bases.len() * ROWS, self.tail.len())
            && finite
            && self.tail_values.iter().all(|value| value.is_finite())
            && self.slices.par_windows(2).enumerate().all(|each| slice(each) == Some(true))
    }
}
