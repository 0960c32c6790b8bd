//! Tables as CSV, JSON or XLSX, written a batch of rows at a time. Users' text never becomes a formula.

use std::io::Seek;
use std::path::{Path, PathBuf};

use anyhow::Context;
use futures_util::TryStreamExt;
use rust_xlsxwriter::{Workbook, XlsxError};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::sync::{Semaphore, SemaphorePermit, mpsc};

use crate::error::{Error, Result};

/// Excel's limit.
const MOST_ROWS: u32 = 1 << 20;
/// With a reader of a workbook who has stopped.
const PATIENCE: std::time::Duration = std::time::Duration::from_secs(60);
/// Each takes room on the disk until it has been read.
static WORKBOOKS: Semaphore = Semaphore::const_new(2);

/// A spreadsheet runs a cell that starts like a formula, unless an apostrophe marks it as text.
fn inert(text: &str) -> String {
    let risky = text.starts_with(['\t', '\r']) || text.trim_start().starts_with(['=', '+', '-', '@']);
    format!("{}{text}", if risky { "'" } else { "" })
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    Csv,
    Json,
    Xlsx,
}

impl Format {
    pub fn media_type(self) -> &'static str {
        match self {
            Self::Csv => "text/csv; charset=utf-8",
            Self::Json => "application/json",
            Self::Xlsx => "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
        }
    }
}

/// A file's bytes. An error ends them.
pub type Pieces = mpsc::Receiver<Result<Vec<u8>>>;

struct Book {
    book: Workbook,
    folder: PathBuf,
    _place: SemaphorePermit<'static>,
}

pub struct Sheet {
    format: Format,
    headings: Vec<&'static str>,
    rows: usize,
    book: Option<Box<Book>>,
    out: mpsc::Sender<Result<Vec<u8>>>,
}

impl Book {
    fn new(headings: &[&str], folder: &Path, _place: SemaphorePermit<'static>) -> Result<Self, XlsxError> {
        let (mut book, bold) = (Workbook::new(), rust_xlsxwriter::Format::new().set_bold());
        book.set_tempdir(folder)?;
        let sheet = book.add_worksheet_with_constant_memory()?.set_freeze_panes(1, 0)?;
        for (column, heading) in (0..).zip(headings) {
            sheet
                .set_column_width(column, heading.len().max(16) as u32 + 2)?
                .write_string_with_format(0, column, *heading, &bold)?;
        }
        Ok(Self { book, folder: folder.into(), _place })
    }

    fn add(&mut self, first: u32, rows: Vec<Vec<Value>>) -> Result<(), XlsxError> {
        let sheet = self.book.worksheet_from_index(0)?;
        for (row, cells) in (first..).zip(rows) {
            for (column, cell) in (0..).zip(cells) {
                match cell {
                    Value::String(text) => sheet.write_string(row, column, text)?,
                    other => sheet.write(row, column, other.as_f64())?,
                };
            }
        }
        Ok(())
    }
}

fn unread() -> Error {
    Error::invalid("", "Nobody reads the file.")
}

struct Object<'a>(&'a [&'static str], &'a [Value]);

impl Serialize for Object<'_> {
    fn serialize<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_map(self.0.iter().zip(self.1))
    }
}

impl Sheet {
    /// Rows to add at a time.
    pub const BATCH: usize = 1000;

    /// A workbook is put together in `folder`.
    pub fn new(format: Format, headings: Vec<&'static str>, folder: &Path) -> Result<(Self, Pieces)> {
        let place = (format == Format::Xlsx).then(|| WORKBOOKS.try_acquire()).transpose().map_err(|_| Error::Busy)?;
        let book =
            place.map(|place| Book::new(&headings, folder, place).map(Box::new)).transpose().context("no workbook")?;
        let (out, pieces) = mpsc::channel(2);
        Ok((Self { format, headings, rows: 0, book, out }, pieces))
    }

    async fn send(&self, bytes: Vec<u8>) -> Result {
        self.out.send(Ok(bytes)).await.map_err(|_| unread())
    }

    fn text(&self, rows: Vec<Vec<Value>>) -> anyhow::Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity(400 * rows.len());
        if self.format == Format::Json {
            for (index, cells) in (self.rows..).zip(&rows) {
                bytes.extend(if index == 0 { &b"{\"rows\":[\n"[..] } else { b",\n" });
                serde_json::to_writer(&mut bytes, &Object(&self.headings, cells))?;
            }
            return Ok(bytes);
        }
        let mut file = csv::Writer::from_writer(bytes);
        (self.rows == 0).then(|| file.write_record(&self.headings)).transpose()?;
        for mut cells in rows {
            cells
                .iter_mut()
                .for_each(|cell| *cell = cell.as_str().map(inert).map_or_else(|| cell.take(), Value::String));
            file.serialize(cells)?;
        }
        Ok(file.into_inner()?)
    }

    /// It waits while the reader is behind, and fails once that has gone.
    pub async fn add(&mut self, rows: Vec<Vec<Value>>) -> Result {
        let (first, count) = (self.rows + 1, rows.len());
        match self.book.take() {
            _ if self.out.is_closed() => return Err(unread()),
            None if count == 0 => {}
            None => self.send(self.text(rows)?).await?,
            Some(_) if first + count > MOST_ROWS as usize => {
                return Err(Error::TooLarge(
                    "A sheet holds 1,048,575 rows at most. Narrow the filters, or take CSV.".into(),
                ));
            }
            Some(mut book) => {
                let written = tokio::task::spawn_blocking(move || book.add(first as u32, rows).map(|()| book)).await;
                self.book = Some(written.context("no workbook")?.context("cannot write a workbook")?);
            }
        }
        self.rows += count;
        // A fast reader would never make this task give way.
        tokio::task::yield_now().await;
        Ok(())
    }

    async fn end(&mut self) -> Result {
        let Some(mut book) = self.book.take() else {
            return match (self.format, self.rows) {
                (Format::Json, 0) => self.send(b"{\"rows\":[]}\n".into()).await,
                (Format::Json, _) => self.send(b"\n]}\n".into()).await,
                _ => self.send(self.text(Vec::new())?).await,
            };
        };
        let saved = tokio::task::spawn_blocking(move || {
            let mut file = tempfile::tempfile_in(&book.folder)?;
            book.book.save_to_writer(&mut file)?;
            file.rewind()?;
            anyhow::Ok((file, book._place))
        });
        let (file, _place) = saved.await.context("no workbook")??;
        let mut pieces = tokio_util::io::ReaderStream::with_capacity(tokio::fs::File::from_std(file), 1 << 16);
        while let Some(piece) = pieces.try_next().await? {
            tokio::time::timeout(PATIENCE, self.send(piece.into())).await.map_err(|_| unread())??;
        }
        Ok(())
    }

    /// After a failure the reader gets that, and never a file that looks whole.
    pub async fn finish(mut self, outcome: Result) {
        let outcome = if outcome.is_ok() { self.end().await } else { outcome };
        if let Err(error) = outcome {
            let _ = self.out.send(Err(error)).await;
        }
    }
}
