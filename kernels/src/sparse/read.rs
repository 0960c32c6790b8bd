//! A sparse matrix from Matrix Market, from SciPy's `save_npz`, from a dense array, or as it was packed.

use std::path::Path;

use super::packed::{Packed, ROWS, Triplet};
use crate::files::market::Market;
use crate::files::numpy::Archive;
use crate::files::{self, Array, Source, within};
use crate::{Result, memory};

/// For each entry, while it is read and packed.
pub const BYTES_EACH: usize = 40;

fn check(shape: [usize; 2], entries: usize) -> Result<()> {
    if shape.iter().any(|size| !(1..i32::MAX as usize - ROWS).contains(size)) {
        return Err(format!("it is {}, and each side must be from 1 to about 2³¹", files::shown(&shape)).into());
    }
    memory::check(memory::size(&[entries, BYTES_EACH]).saturating_add(8 * (shape[0] + shape[1]) as u64))
}

fn from_scipy(archive: &mut Archive) -> Result<Packed> {
    let format = archive.own::<Vec<u8>>("format").map_err(|_| "it is no sparse matrix of SciPy's")?.concat();
    let mut indexes = |name| archive.array::<u32>(name).map(|array| array.values);
    let [rows, columns] = indexes("shape")?[..] else { return Err("it is no matrix".into()) };
    let (outer, inner) = match &format[..] {
        b"coo" => (indexes("row")?, indexes("col")?),
        b"csr" | b"csc" => (indexes("indptr")?, indexes("indices")?),
        other => return Err(format!("its format is {}. Save it after .tocsr()", String::from_utf8_lossy(other)).into()),
    };
    let (shape, values) = ([rows as usize, columns as usize], archive.array::<f64>("data")?.values);
    check(shape, values.len())?;
    let fits = |indexes: &[u32], size| indexes.len() == values.len() && indexes.iter().all(|index| *index < size);
    let starts = |lines: u32| {
        outer.len() == lines as usize + 1
            && outer.is_sorted()
            && [outer[0], outer[lines as usize]].map(|at| at as usize) == [0, values.len()]
    };
    let (inner, values) = (&inner, &values);
    let line = |line: usize| {
        (outer[line] as usize..outer[line + 1] as usize).map(move |at| (line as u32, inner[at], values[at]))
    };
    Ok(match &format[..] {
        b"csr" if starts(rows) && fits(inner, columns) => Packed::by_rows(shape, |rows| {
            let mut entries = Vec::with_capacity((outer[rows.end] - outer[rows.start]) as usize);
            rows.for_each(|row| entries.extend(line(row)));
            entries
        }),
        b"csc" if starts(columns) && fits(inner, rows) => {
            Packed::of(shape, (0..shape[1]).flat_map(line).map(|(column, row, value)| (row, column, value)).collect())
        }
        b"coo" if fits(&outer, rows) && fits(inner, columns) => {
            Packed::of(shape, (0..values.len()).map(|at| (outer[at], inner[at], values[at])).collect())
        }
        _ => return Err("its indexes do not fit its shape".into()),
    })
}

fn from_market(market: Market<impl std::io::BufRead>) -> Result<Packed> {
    let (shape, mut entries) = (market.shape, Vec::<Triplet>::new());
    check(shape, market.entries)?;
    market
        .each(|row, column, value: f64| entries.extend((value != 0.0).then_some((row as u32, column as u32, value))))?;
    Ok(Packed::of(shape, entries))
}

pub fn matrix(path: &Path) -> Result<Packed> {
    match files::open(path)? {
        Source::Market(file) => Market::open(file).and_then(from_market),
        Source::Archive(file) => Archive::open(file).and_then(|mut archive| {
            if archive.has("gpuport_sparse") { Packed::read(&mut archive) } else { from_scipy(&mut archive) }
        }),
        Source::Numpy(_) => {
            let dense = Array::<f64>::matrix(path)?;
            let (shape, places) =
                ([dense.rows(), dense.columns()], dense.values.iter().enumerate().filter(|(_, value)| **value != 0.0));
            let entries =
                places.clone().map(|(place, value)| ((place / shape[1]) as u32, (place % shape[1]) as u32, *value));
            check(shape, places.count()).map(|()| Packed::of(shape, entries.collect()))
        }
    }
    .map_err(within(path))
}
