//! Arrays in NumPy's files and in Matrix Market's. A file is known by its first bytes, and gets its name only when it is whole.

pub mod market;
pub mod numpy;
#[cfg(test)]
mod tests;

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use crate::{Error, Result, memory};

pub trait Real:
    Copy + Default + Send + Sync + Into<f64> + bytemuck::Pod + npyz::AutoSerialize + std::fmt::LowerExp
{
    const EPSILON: f64;
    const NAME: &str;
    fn nearest(value: f64) -> Self;
}

impl Real for f32 {
    const EPSILON: f64 = f32::EPSILON as f64;
    const NAME: &str = "f32";
    fn nearest(value: f64) -> Self {
        value as f32
    }
}

impl Real for f64 {
    const EPSILON: f64 = f64::EPSILON;
    const NAME: &str = "f64";
    fn nearest(value: f64) -> Self {
        value
    }
}

/// One entry, as exactly as its file has it.
#[derive(Clone, Copy)]
pub enum Number<'a> {
    Whole(i128),
    Float(f64),
    Text(&'a str),
}

pub trait FromNumber: Clone + Default {
    /// The error is like “not a number”.
    fn of(number: Number) -> std::result::Result<Self, &'static str>;
}

/// An index.
impl FromNumber for u32 {
    #[inline]
    fn of(number: Number) -> std::result::Result<Self, &'static str> {
        let Number::Whole(value) = number else { return Err("not a whole number") };
        value.try_into().map_err(|_| "negative or too large for an index")
    }
}

pub trait Entry: FromNumber {
    fn plus(self, other: Self, negated: bool) -> Self;
}

impl<T: Real> FromNumber for T {
    #[inline]
    fn of(number: Number) -> std::result::Result<Self, &'static str> {
        let value = match number {
            // A processor has no instruction for 128 bits.
            Number::Whole(value) => i64::try_from(value).map_or_else(|_| value as f64, |value| value as f64),
            Number::Float(value) => value,
            Number::Text(text) => match (text.parse::<f64>(), text.split_once('/')) {
                (Ok(value), _) => value,
                (_, Some((above, below))) => above
                    .parse::<f64>()
                    .and_then(|above| Ok(above / below.parse::<f64>()?))
                    .map_err(|_| "not a number")?,
                _ => text.replace(['d', 'D'], "e").parse().map_err(|_| "not a number")?,
            },
        };
        match T::nearest(value) {
            near if near.into().is_finite() => Ok(near),
            _ if value.is_nan() => Err("NaN"),
            _ if value.is_infinite() => Err("infinite"),
            _ => Err("too large for f32"),
        }
    }
}

impl<T: Real> Entry for T {
    fn plus(self, other: Self, negated: bool) -> Self {
        T::nearest(self.into() + if negated { -other.into() } else { other.into() })
    }
}

/// The last index runs fastest.
#[derive(Clone, Debug, PartialEq)]
pub struct Array<T> {
    pub shape: Vec<usize>,
    pub values: Vec<T>,
}

pub enum Source {
    Numpy(BufReader<File>),
    Archive(File),
    Market(BufReader<File>),
}

pub fn about(path: &Path) -> impl Fn(String) -> Error {
    move |why| Error::File { path: path.into(), why }
}

/// What reads a file knows nothing of its name.
pub fn within(path: &Path) -> impl Fn(Error) -> Error {
    move |error| if let Error::Problem(why) = error { about(path)(why) } else { error }
}

/// For an output's name, which may not end as a format that it will not have.
pub fn named_as(formats: &'static [&'static str]) -> impl Fn(&str) -> Result<PathBuf, String> + Clone {
    move |name| match ["npy", "npz", "mtx"].into_iter().find(|end| name.to_lowercase().ends_with(&format!(".{end}"))) {
        Some(ending) if !formats.contains(&ending) => Err(format!("it is written as .{}", formats.join(" or ."))),
        _ => Ok(name.into()),
    }
}

pub fn open(path: &Path) -> Result<Source> {
    let open = || {
        let mut file = BufReader::with_capacity(256 << 10, File::open(path)?);
        Ok(match file.fill_buf()? {
            [] => return Err(io::Error::other("it is empty")),
            [0x93, ..] => Source::Numpy(file),
            [b'P', b'K', ..] => Source::Archive(file.into_inner()),
            _ => Source::Market(file),
        })
    };
    open().map_err(|cause| about(path)(cause.to_string()))
}

/// Whether it holds floats of 32 bits or fewer.
pub fn is_single(path: &Path) -> Result<bool> {
    Ok(if let Source::Numpy(file) = open(path)? { numpy::is_single(file) } else { false })
}

pub fn shown(shape: &[usize]) -> String {
    shape.iter().map(usize::to_string).reduce(|all, next| format!("{all} × {next}")).unwrap_or("a single number".into())
}

impl<T: Entry> Array<T> {
    pub fn zeros(shape: &[usize]) -> Result<Self> {
        memory::check(memory::size(shape).saturating_mul(size_of::<T>() as u64))?;
        Ok(Self { shape: shape.into(), values: vec![T::default(); shape.iter().product()] })
    }

    pub fn read(path: &Path) -> Result<Self> {
        let array = match open(path)? {
            Source::Numpy(file) => file
                .get_ref()
                .metadata()
                .map_err(|cause| cause.to_string().into())
                .and_then(|status| numpy::read(file, status.len())),
            Source::Archive(file) => numpy::Archive::open(file).and_then(|mut archive| archive.only()),
            Source::Market(file) => market::dense(file),
        };
        let array: Self = array.map_err(within(path))?;
        if array.values.is_empty() {
            Err(about(path)(format!("it is {}, and holds nothing", shown(&array.shape))))
        } else {
            Ok(array)
        }
    }

    /// A vector is one column.
    pub fn matrix(path: &Path) -> Result<Self> {
        let array = Self::read(path)?;
        if (1..=2).contains(&array.shape.len()) {
            Ok(array)
        } else {
            Err(about(path)(format!("it is {}, and no matrix", shown(&array.shape))))
        }
    }
}

impl<T: Clone> Array<T> {
    pub fn rows(&self) -> usize {
        self.shape[0]
    }

    pub fn columns(&self) -> usize {
        self.shape.get(1).copied().unwrap_or(1)
    }

    /// With all of its indexes in reverse.
    pub fn transposed(&self) -> Self {
        let strides =
            Vec::from_iter((0..self.shape.len()).map(|axis| self.shape[axis + 1..].iter().product::<usize>()));
        let (mut index, mut place) = (vec![0; self.shape.len()], 0);
        let mut next = |_| {
            let value = self.values[place].clone();
            for (axis, at) in index.iter_mut().enumerate() {
                (*at, place) = (*at + 1, place + strides[axis]);
                if *at < self.shape[axis] {
                    break;
                }
                (*at, place) = (0, place - strides[axis] * self.shape[axis]);
            }
            value
        };
        Self {
            shape: self.shape.iter().rev().copied().collect(),
            values: (0..self.values.len()).map(&mut next).collect(),
        }
    }
}

impl<T: Real> Array<T> {
    /// Uniform between -1 and 1.
    pub fn random(shape: &[usize], seed: u64) -> Result<Self> {
        let (mut array, mut random) = (Self::zeros(shape)?, fastrand::Rng::with_seed(seed));
        array.values.fill_with(|| T::nearest(random.f64() * 2.0 - 1.0));
        Ok(array)
    }

    /// For Matrix Market if its name ends in `.mtx`.
    pub fn write(&self, path: &Path) -> Result {
        let is_market = path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("mtx"));
        write(
            path,
            |file| if is_market { market::write(file, self) } else { numpy::write(file, &self.shape, &self.values) },
        )
    }
}

fn beside(path: &Path) -> io::Result<tempfile::NamedTempFile> {
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    tempfile::Builder::new().permissions(PermissionsExt::from_mode(0o666)).suffix(".part").tempfile_in(folder)
}

/// Before hours of work.
pub fn check_writable(path: &Path) -> Result {
    let fault = if path.is_dir() {
        Some("it is a folder".into())
    } else {
        beside(path).err().map(|cause| match cause.kind() {
            io::ErrorKind::NotFound => "its folder does not exist".into(),
            kind => kind.to_string(),
        })
    };
    fault.map_or(Ok(()), |why| Err(about(path)(format!("it cannot be written: {why}"))))
}

pub fn write(path: &Path, content: impl FnOnce(&mut BufWriter<&File>) -> io::Result<()>) -> Result {
    let write = || {
        let file = beside(path)?;
        let mut buffered = BufWriter::with_capacity(256 << 10, file.as_file());
        content(&mut buffered).and_then(|()| buffered.flush())?;
        drop(buffered);
        file.as_file().sync_all()?;
        io::Result::Ok(file.persist(path)?)
    };
    write().map(drop).map_err(|cause| about(path)(format!("it cannot be written: {cause}")))
}
