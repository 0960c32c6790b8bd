//! `.npy` files of any real type, byte order and layout, and the `.npz` archives that hold several.

use std::fs::File;
use std::io::{self, BufReader, Seek, Write};

use npyz::{AutoSerialize, DType, Deserialize, NpyFile, Order, TypeChar, WriteOptions, WriterBuilder};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use super::{Array, FromNumber, Number, shown};
use crate::{Error, Result, memory};

fn kind(file: &NpyFile<impl io::Read>) -> Option<(TypeChar, u64)> {
    if let DType::Plain(plain) = file.dtype() { Some((plain.type_char(), plain.size_field())) } else { None }
}

pub fn is_single(file: impl io::Read) -> bool {
    NpyFile::new(file).is_ok_and(|file| matches!(kind(&file), Some((TypeChar::Float, ..=4))))
}

fn entries<Stored: Deserialize, T: FromNumber>(
    file: NpyFile<impl io::Read>,
    number: impl Fn(Stored) -> Number<'static>,
) -> Result<Vec<T>> {
    let mut values = Vec::with_capacity(file.len() as usize);
    let (shape, strides) = (file.shape().to_vec(), file.strides().to_vec());
    let index =
        |place: usize| Vec::from_iter(strides.iter().zip(&shape).map(|(stride, size)| place as u64 / stride % size));
    for stored in file.data::<Stored>().map_err(|cause| cause.to_string())? {
        let stored =
            stored.map_err(|cause| format!("it is cut short or damaged after {} entries ({cause})", values.len()))?;
        values.push(T::of(number(stored)).map_err(|why| format!("its entry {:?} is {why}", index(values.len())))?);
    }
    Ok(values)
}

/// `length` is that of the whole file.
pub fn read<T: FromNumber>(file: impl io::Read, length: u64) -> Result<Array<T>> {
    let file = NpyFile::new(file).map_err(|cause| format!("it is no NumPy file, or is cut short ({cause})"))?;
    let (mut shape, is_fortran) =
        (Vec::from_iter(file.shape().iter().map(|size| *size as usize)), file.order() == Order::Fortran);
    let (kind, count) = (kind(&file), memory::size(&shape));
    let needed = count.saturating_mul(kind.map_or(0, |kind| kind.1));
    if needed > length {
        return Err(format!("it is cut short: {} takes {needed} bytes, and it has {length}", shown(&shape)).into());
    }
    memory::check(count.saturating_mul(size_of::<T>() as u64) << u8::from(is_fortran))?;
    macro_rules! whole {
        ($stored:ty) => {
            entries(file, |value: $stored| Number::Whole(value.into()))
        };
    }
    let values = match kind {
        Some((TypeChar::Float, 2)) => entries(file, |value: npyz::half::f16| Number::Float(value.into())),
        Some((TypeChar::Float, 4)) => entries(file, |value: f32| Number::Float(value.into())),
        Some((TypeChar::Float, 8)) => entries(file, Number::Float),
        Some((TypeChar::Bool, _)) => whole!(bool),
        Some((TypeChar::Int, 1)) => whole!(i8),
        Some((TypeChar::Int, 2)) => whole!(i16),
        Some((TypeChar::Int, 4)) => whole!(i32),
        Some((TypeChar::Int, 8)) => whole!(i64),
        Some((TypeChar::Uint, 1)) => whole!(u8),
        Some((TypeChar::Uint, 2)) => whole!(u16),
        Some((TypeChar::Uint, 4)) => whole!(u32),
        Some((TypeChar::Uint, 8)) => whole!(u64),
        _ => Err(format!(
            "its type is {}. Save it as floats of up to 64 bits, integers or booleans",
            file.dtype().descr()
        )
        .into()),
    }?;
    if is_fortran {
        shape.reverse();
        return Ok(Array { shape, values }.transposed());
    }
    Ok(Array { shape, values })
}

pub fn write<T: AutoSerialize + Copy>(to: impl Write, shape: &[usize], values: &[T]) -> io::Result<()> {
    let shape = Vec::from_iter(shape.iter().map(|size| *size as u64));
    let mut file = WriteOptions::new().default_dtype().shape(&shape).writer(to).begin_nd()?;
    file.extend(values.iter().copied())?;
    file.finish()
}

pub struct Archive(ZipArchive<BufReader<File>>);

impl Archive {
    pub fn open(file: File) -> Result<Self> {
        ZipArchive::new(BufReader::new(file))
            .map(Self)
            .map_err(|cause| format!("it is cut short, or no .npz file ({cause})").into())
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.index_for_name(&format!("{name}.npy")).is_some()
    }

    fn member(&mut self, name: &str) -> Result<(impl io::Read, u64)> {
        let member =
            self.0.by_name(&format!("{name}.npy")).map_err(|cause| format!("it lacks the array {name} ({cause})"))?;
        let length = member.size();
        memory::check(length)?;
        Ok((BufReader::with_capacity(256 << 10, member), length))
    }

    pub fn array<T: FromNumber>(&mut self, name: &str) -> Result<Array<T>> {
        let (file, length) = self.member(name)?;
        read(file, length).map_err(|error| match error {
            Error::Problem(why) => format!("in its array {name}, {why}").into(),
            other => other,
        })
    }

    /// An array that we wrote, with this very type.
    pub fn own<T: Deserialize>(&mut self, name: &str) -> Result<Vec<T>> {
        let values = NpyFile::new(self.member(name)?.0)
            .and_then(|file| file.data().map_err(io::Error::other)?.collect::<io::Result<_>>());
        values.map_err(|cause| format!("its array {name} is damaged ({cause})").into())
    }

    pub fn only<T: FromNumber>(&mut self) -> Result<Array<T>> {
        if self.has("format") || self.has("gpuport_sparse") {
            return Err("it is a sparse matrix, which only spmv and cg take. Save it after .toarray()".into());
        } else if self.0.len() != 1 {
            return Err(format!("it holds {} arrays. Save the one that is meant with numpy.save", self.0.len()).into());
        }
        let member = self.0.by_index(0).map_err(|cause| cause.to_string())?;
        let length = member.size();
        read(BufReader::new(member), length)
    }
}

pub struct NewArchive<W: Write + Seek>(ZipWriter<W>);

impl<W: Write + Seek> NewArchive<W> {
    pub fn new(to: W) -> Self {
        Self(ZipWriter::new(to))
    }

    pub fn add<T: AutoSerialize + Copy>(mut self, name: &str, values: &[T]) -> io::Result<Self> {
        let options = SimpleFileOptions::default()
            .compression_method(CompressionMethod::Deflated)
            .compression_level(Some(1))
            .large_file(true);
        self.0.start_file(format!("{name}.npy"), options)?;
        let mut buffered = io::BufWriter::with_capacity(256 << 10, &mut self.0);
        write(&mut buffered, &[values.len()], values).and_then(|()| buffered.flush())?;
        drop(buffered);
        Ok(self)
    }

    pub fn finish(self) -> io::Result<()> {
        Ok(self.0.finish().map(drop)?)
    }
}
