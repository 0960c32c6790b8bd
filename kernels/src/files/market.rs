//! Matrix Market's text files, as arrays or as coordinates. An entry may also be a fraction such as `2/3`.

use std::io::{self, BufRead, Read as _, Write};

use super::{Array, Entry, Number, Real};
use crate::Result;

/// Room for an integer of a million digits.
const MAX_LINE_BYTES: u64 = 1 << 20;

pub struct Market<R> {
    file: R,
    line: Vec<u8>,
    number: u64,
    pub shape: [usize; 2],
    /// How many the file lists.
    pub entries: usize,
    is_array: bool,
    is_pattern: bool,
    /// Whether the other triangle is left out, and then whether that is negated.
    mirror: Option<bool>,
}

impl<R: BufRead> Market<R> {
    /// The next that is neither empty nor, after the first, a comment.
    fn words(&mut self) -> Result<Option<std::str::SplitWhitespace<'_>>> {
        loop {
            self.line.clear();
            self.number += 1;
            match (&mut self.file)
                .take(MAX_LINE_BYTES)
                .read_until(b'\n', &mut self.line)
                .map_err(|cause| cause.to_string())? as u64
            {
                0 => return Ok(None),
                MAX_LINE_BYTES => return Err(format!("line {} is over 1 MiB long", self.number).into()),
                _ if self
                    .line
                    .strip_prefix("\u{feff}".as_bytes())
                    .unwrap_or(&self.line)
                    .trim_ascii()
                    .first()
                    .is_none_or(|first| *first == b'%' && self.entries != usize::MAX) => {}
                _ => break,
            }
        }
        let text =
            str::from_utf8(&self.line).map_err(|_| "it is neither a NumPy file nor Matrix Market's text in UTF-8")?;
        Ok(Some(text.trim_start_matches('\u{feff}').split_whitespace()))
    }

    pub fn open(file: R) -> Result<Self> {
        let mut this = Self {
            file,
            line: Vec::new(),
            number: 0,
            shape: [0; 2],
            entries: usize::MAX,
            is_array: false,
            is_pattern: false,
            mirror: None,
        };
        let banner = Vec::from_iter(this.words()?.into_iter().flatten().map(str::to_ascii_lowercase));
        let [start, _, layout, field, symmetry] = banner.as_slice() else { return Err(NO_BANNER.into()) };
        this.entries = 0;
        (this.is_array, this.is_pattern) = (layout == "array", field == "pattern");
        this.mirror = match symmetry.as_str() {
            _ if start.trim_start_matches('%') != "matrixmarket"
                || !["array", "coordinate"].contains(&layout.as_str()) =>
            {
                return Err(NO_BANNER.into());
            }
            _ if field == "complex" => return Err("it is complex, and must be real".into()),
            "general" => None,
            "symmetric" | "hermitian" => Some(false),
            "skew-symmetric" => Some(true),
            _ => return Err(NO_BANNER.into()),
        };
        let sizes = this
            .words()?
            .ok_or("it ends before its sizes")?
            .map(|word| word.parse::<u32>().map(|size| size as usize))
            .collect::<Result<Vec<_>, _>>();
        (this.shape, this.entries) = match (sizes.as_deref(), this.is_array, this.mirror) {
            (Ok([rows, columns, ..]), _, Some(_)) if rows != columns => {
                return Err("it is said to be symmetric, and is not square".into());
            }
            (Ok(&[rows, columns]), true, None) => ([rows, columns], rows * columns),
            (Ok(&[size, _]), true, Some(skew)) => ([size; 2], (size * size + size) / 2 - usize::from(skew) * size),
            (Ok(&[rows, columns, entries]), false, _) => ([rows, columns], entries),
            _ => {
                return Err(format!(
                    "line {} must give its rows and columns{}, each below 2³²",
                    this.number,
                    if this.is_array { "" } else { ", and its entries" }
                )
                .into());
            }
        };
        Ok(this)
    }

    /// Gives each entry with its row and column, from 0. One that comes twice is to be added up.
    pub fn each<T: Entry>(mut self, mut take: impl FnMut(usize, usize, T)) -> Result<()> {
        let (Self { shape: [rows, columns], entries, is_array, is_pattern, mirror, .. }, mut count) = (&self, 0);
        let (rows, columns, entries, is_array, is_pattern, mirror) =
            (*rows, *columns, *entries, *is_array, *is_pattern, *mirror);
        let top = |column: usize| mirror.map_or(0, |skew| column + usize::from(skew));
        let (mut next, mut is_upper) = ((top(0), 0), None);
        while let Some(mut words) = self.words()? {
            let mut index =
                |size: usize| words.next()?.parse::<usize>().ok()?.checked_sub(1).filter(|index| *index < size);
            let place = if is_array { Some(next) } else { index(rows).zip(index(columns)) };
            let text = if is_pattern { Some("1") } else { words.next() };
            let value = text.map(|text| T::of(Number::Text(text)));
            let fault = match (place, value, words.next()) {
                _ if count == entries => format!("is past the {entries} entries that the file announces"),
                (None, ..) => format!("must start with a row from 1 to {rows} and a column from 1 to {columns}"),
                (_, None, _) | (.., Some(_)) => "must have one value".into(),
                (_, Some(Err(why)), _) => format!("has a value that is {why}"),
                (Some((row, column)), ..) if mirror.is_some() && row != column && *is_upper.get_or_insert(row < column) != (row < column) => {
                    "is in the other triangle, and a symmetric file lists only one. Call it “general” if it has all entries".into()
                }
                (Some((row, column)), ..) if mirror == Some(true) && row == column && text.map(str::parse) != Some(Ok(0.0)) => {
                    "is on the diagonal, which is zero in a skew-symmetric matrix".into()
                }
                (Some((row, column)), Some(Ok(value)), None) => {
                    if let Some(skew) = mirror.filter(|_| row != column) {
                        take(column, row, T::default().plus(value.clone(), skew));
                    }
                    take(row, column, value);
                    (count, next) =
                        (count + 1, if row + 1 < rows { (row + 1, column) } else { (top(column + 1), column + 1) });
                    continue;
                }
            };
            return Err(format!("line {} {fault}", self.number).into());
        }
        if count == entries {
            Ok(())
        } else {
            Err(format!("it is cut short: it has {count} of its {entries} entries").into())
        }
    }
}

const NO_BANNER: &str = "it is no NumPy file, and does not start as Matrix Market's do, such as with “%%MatrixMarket matrix array real general”";

pub fn dense<T: Entry>(file: impl BufRead) -> Result<Array<T>> {
    let market = Market::open(file)?;
    let (mut array, is_array) = (Array::<T>::zeros(&market.shape)?, market.is_array);
    let columns = array.columns();
    market.each(|row, column, value: T| {
        let entry = &mut array.values[row * columns + column];
        *entry = if is_array { value } else { std::mem::take(entry).plus(value, false) };
    })?;
    Ok(array)
}

pub fn write<T: Real>(to: &mut impl Write, array: &Array<T>) -> io::Result<()> {
    writeln!(to, "%%MatrixMarket matrix array real general\n{} {}", array.rows(), array.columns())?;
    array.transposed().values.iter().try_for_each(|value| writeln!(to, "{value:e}"))
}
