//! Holds a file's records on the disk, from when they are checked until all are. They come back day by day, whatever
//! their order in the file, since totals and indexes are then written in a few places at a time.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;

use scheduler_bridge::slurm::export::Record;

use crate::clock::DAY;

/// Of all days' buffers together, and of one piece.
const IN_MEMORY: usize = 16 << 20;
const PIECE: usize = 1 << 20;

pub struct Spool {
    file: File,
    pub bytes: u64,
    buffers: BTreeMap<i64, Vec<u8>>,
    buffered: usize,
    /// Each with its day, its offset and its length.
    pieces: Vec<(i64, u64, usize)>,
}

impl Spool {
    pub fn new(folder: &Path) -> io::Result<Self> {
        Ok(Self {
            file: tempfile::tempfile_in(folder)?,
            bytes: 0,
            buffers: BTreeMap::new(),
            buffered: 0,
            pieces: Vec::new(),
        })
    }

    fn write(&mut self, day: i64) -> io::Result<()> {
        let buffer = self.buffers.remove(&day).unwrap_or_default();
        self.pieces.push((day, self.bytes, buffer.len()));
        (self.bytes, self.buffered) = (self.bytes + buffer.len() as u64, self.buffered - buffer.len());
        self.file.write_all(&buffer)
    }

    fn flush(&mut self) -> io::Result<()> {
        Vec::from_iter(self.buffers.keys().copied()).into_iter().try_for_each(|day| self.write(day))
    }

    pub fn push(&mut self, record: &Record) -> io::Result<()> {
        let day = record.row.job.submitted_at / DAY;
        let buffer = self.buffers.entry(day).or_default();
        let before = buffer.len();
        postcard::to_extend(record, buffer).map_err(io::Error::other)?;
        self.buffered += buffer.len() - before;
        match () {
            () if buffer.len() > PIECE => self.write(day),
            () if self.buffered > IN_MEMORY => self.flush(),
            () => Ok(()),
        }
    }

    /// Each piece is for [`Self::read`].
    pub fn pieces(&mut self) -> io::Result<impl Iterator<Item = io::Result<Vec<u8>>> + use<>> {
        self.flush()?;
        let (mut pieces, file) = (self.pieces.clone(), self.file.try_clone()?);
        pieces.sort_unstable();
        let mut pieces = pieces.into_iter().peekable();
        Ok(std::iter::from_fn(move || {
            let mut bytes = Vec::new();
            while let Some((_, offset, length)) = pieces.next_if(|_| bytes.len() < PIECE) {
                let start = bytes.len();
                bytes.resize(start + length, 0);
                if let Err(cause) = file.read_exact_at(&mut bytes[start..], offset) {
                    return Some(Err(cause));
                }
            }
            (!bytes.is_empty()).then_some(Ok(bytes))
        }))
    }

    /// In the order of their submission.
    pub fn read(mut piece: &[u8]) -> io::Result<Vec<Record>> {
        let mut records = Vec::<Record>::new();
        while !piece.is_empty() {
            let record;
            (record, piece) = postcard::take_from_bytes(piece).map_err(io::Error::other)?;
            records.push(record);
        }
        records.sort_by_key(|record| (record.row.job.submitted_at, record.row.ended_at));
        Ok(records)
    }
}
