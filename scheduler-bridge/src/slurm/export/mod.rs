//! Reads a file that `sacct -P` wrote, by its header, and as a spreadsheet may have saved it since.

#[cfg(test)]
mod tests;
mod times;

use std::io::{self, Read};

use serde::{Deserialize, Serialize};
pub use times::{Pass, Zone};

use super::jobs::{Ended, ended};
use super::tres::amounts;
use crate::problem::{brief, listed};

/// A title and notes may stand above the header.
const HEADER_WITHIN: u64 = 64 << 10;
const ENDINGS: &str =
    "BOOT_FAIL CANCELLED COMPLETED DEADLINE FAILED NODE_FAIL OUT_OF_MEMORY PREEMPTED REQUEUED RESIZING REVOKED TIMEOUT";
const UNDER_WAY: &str = "PENDING RUNNING SUSPENDED COMPLETING CONFIGURING";
const MOST_OF_A_RESOURCE: i64 = 100_000_000;
/// These may hold the separator, which sacct does not quote.
const FREE_TEXT: [&str; 8] =
    ["jobname", "comment", "constraints", "workdir", "submitline", "admincomment", "systemcomment", "extra"];

macro_rules! columns {
    ($($name:ident)*) => {
        /// As sacct spells them.
        #[derive(Clone, Copy)]
        #[expect(clippy::upper_case_acronyms)]
        enum Column { $($name),* }
        const NAMES: &[&str] = &[$(stringify!($name)),*];
    };
}
columns!(JobID JobIDRaw Cluster User Account State Submit Start End ElapsedRaw Elapsed TimelimitRaw Timelimit AllocTRES
    ReqTRES ExitCode NodeList Partition QOS JobName);

/// A run, or a job that had none.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub row: Ended,
    pub has_raw_id: bool,
    pub has_exit_code: bool,
    /// It began in an hour that came twice, and the file does not tell in which.
    pub unsure: bool,
}

pub enum Row {
    /// More than one for the tasks of an array that never ran.
    Jobs(Vec<Record>),
    /// It waits or runs.
    Unfinished,
    /// A step, an empty row, or the header again.
    Other,
    Bad {
        line: u64,
        cause: String,
    },
}

struct Header {
    separator: u8,
    /// In small letters.
    names: Vec<String>,
    places: Vec<Option<usize>>,
}

fn heading(cell: &str) -> String {
    cell.chars().filter(char::is_ascii_alphanumeric).collect::<String>().to_lowercase()
}

impl Header {
    fn read(line: &str) -> Option<Self> {
        let separator = *b"|\t;,".iter().find(|separator| line.as_bytes().contains(separator))?;
        let names = Vec::from_iter(line.split(char::from(separator)).map(heading));
        let places =
            Vec::from_iter(NAMES.iter().map(|name| names.iter().position(|each| each.eq_ignore_ascii_case(name))));
        (places[0].or(places[1]).is_some() && places.iter().flatten().count() > 1).then_some(Self {
            separator,
            names,
            places,
        })
    }

    fn check(&self) -> Result<(), String> {
        use Column::{Account, AllocTRES, End, JobID, Start, State, User};
        let missing = [JobID, User, Account, State, Start, End, AllocTRES].map(|column| column as usize);
        let missing = Vec::from_iter(missing.into_iter().filter(|at| self.places[*at].is_none()).map(|at| NAMES[at]));
        let twice =
            NAMES.iter().find(|name| self.names.iter().filter(|each| each.eq_ignore_ascii_case(name)).count() > 1);
        match twice {
            _ if !missing.is_empty() => {
                Err(format!("the header lacks {}. Add that to sacct's --format", listed(missing, "and")))
            }
            Some(name) => Err(format!("the header has {name} twice")),
            None => Ok(()),
        }
    }
}

pub struct Export {
    header: Header,
    zone: Zone,
    rows: csv::Reader<Box<dyn Read>>,
    record: csv::StringRecord,
    /// Those before the first row.
    lines: u64,
}

fn is_among(list: &str, word: &str) -> bool {
    list.split(' ').any(|each| each == word)
}

/// With its raw id, as far as that can be told.
fn ids(id: &str, raw: &str) -> Option<(String, String)> {
    let (job, offset) = id.split_once('+').unwrap_or((id, "0"));
    let number = |text: &str| text.parse::<u32>().ok().filter(|number| *number > 0).map(u64::from);
    let own = number(job.split('_').next()?)? + u64::from(offset.parse::<u16>().ok()?);
    let raw = if raw.is_empty() { own } else { number(raw)? };
    // sacct cuts a long list of tasks short.
    let whole =
        id.split_once("...").and_then(|(start, _)| start.rsplit_once(',')).map(|(start, _)| format!("{start}]"));
    Some((whole.unwrap_or_else(|| id.into()), raw.to_string()))
}

impl Export {
    /// UTF-16 needs its byte order mark. What is not text in a name is replaced.
    pub fn open(file: impl Read + 'static, zone: Zone) -> Result<Self, String> {
        let mut decoder = encoding_rs_io::DecodeReaderBytesBuilder::new();
        let mut text = decoder.encoding(Some(encoding_rs::UTF_8)).bom_override(true).strip_bom(true).build(file);
        let mut start = Vec::new();
        (&mut text)
            .take(HEADER_WITHIN)
            .read_to_end(&mut start)
            .map_err(|cause| format!("it cannot be read: {cause}"))?;
        let end = if start.contains(&b'\n') { b'\n' } else { b'\r' };
        let mut lines = (1..).zip(start.split_inclusive(|byte| *byte == end)).scan(0, |read, (number, line)| {
            *read += line.len();
            Some((number, *read, String::from_utf8_lossy(line)))
        });
        let found =
            lines.find_map(|(number, read, line)| Some((Header::read(&line)?, number, read, line.starts_with('"'))));
        let (header, lines, read, quoted) =
            found.ok_or("no line names the columns, such as JobID. Run sacct with -P, and without --noheader")?;
        header.check().map_err(|cause| format!("line {lines}: {cause}"))?;
        let rest = io::Cursor::new(start.split_off(read)).chain(text).chain(io::Cursor::new([end]));
        let mut builder = csv::ReaderBuilder::new();
        builder
            .delimiter(header.separator)
            .quoting(quoted || header.separator != b'|')
            .terminator(csv::Terminator::Any(end));
        let rows = builder.has_headers(false).flexible(true).from_reader(Box::new(rest) as Box<dyn Read>);
        Ok(Self { header, zone, rows, record: csv::StringRecord::new(), lines })
    }

    fn job(&self, cells: &[&str]) -> Result<Row, String> {
        let cell = |column: Column| self.header.places[column as usize].map_or("", |at| cells[at].trim());
        let bad = |column: Column, rule: &str| {
            format!("{} is “{}”, which is {rule}", NAMES[column as usize], brief(cell(column)))
        };
        let (id, raw) = (cell(Column::JobID), cell(Column::JobIDRaw));
        if id.split_once('.').is_some_and(|(job, _)| !job.contains('[') && ids(job, "").is_some())
            && (cell(Column::User).is_empty() || !id.ends_with(".0"))
        {
            return Ok(Row::Other);
        } else if id.starts_with(['J', 'j']) && heading(id) == "jobid" {
            let same = cells.iter().zip(&self.header.names).all(|(cell, name)| heading(cell) == *name);
            return if same {
                Ok(Row::Other)
            } else {
                Err("this header differs from the first. Import each part by itself".into())
            };
        }
        let (id, raw_id) = ids(id, raw)
            .ok_or_else(|| bad(if ids(id, "").is_some() { Column::JobIDRaw } else { Column::JobID }, "no job's id"))?;
        let state = cell(Column::State).split(' ').next().unwrap_or_default().to_uppercase();
        if is_among(UNDER_WAY, &state) {
            return Ok(Row::Unfinished);
        } else if !is_among(ENDINGS, &state) {
            return Err(bad(Column::State, "no state of Slurm's"));
        }
        for (column, least) in
            [(Column::User, 1), (Column::Account, 0), (Column::Cluster, 0), (Column::Partition, 0), (Column::QOS, 0)]
        {
            if !(least..=255).contains(&cell(column).len()) || cell(column).contains(char::is_control) {
                return Err(bad(column, "no name"));
            }
        }
        let [given, asked] = [Column::AllocTRES, Column::ReqTRES].map(|column| {
            let list =
                Vec::from_iter(cell(column).split(',').map(str::trim).map(|entry| match entry.split_once('=') {
                    Some((name, amount)) => format!("{}={}", name.to_lowercase(), amount.to_uppercase()),
                    None => entry.into(),
                }));
            let is_sound = |entry: &String| {
                let is_counted =
                    entry.starts_with("cpu=") || entry.starts_with("gres/gpu=") || entry.starts_with("gres/gpu:");
                amounts(entry).any(|(_, amount)| !is_counted || (0..=MOST_OF_A_RESOURCE).contains(&amount))
            };
            let sound = cell(column).is_empty() || list.iter().all(is_sound);
            sound.then(|| list.join(",")).ok_or_else(|| bad(column, "no list of resources, such as cpu=4,gres/gpu=1"))
        });
        let (given, asked) = (given?, asked?);
        let elapsed = match (cell(Column::ElapsedRaw), cell(Column::Elapsed)) {
            ("", "") => None,
            ("", clock) => Some(times::seconds(clock).ok_or_else(|| bad(Column::Elapsed, "not like 1-02:03:04"))?),
            (seconds, _) => {
                Some(seconds.parse::<u32>().map_err(|_| bad(Column::ElapsedRaw, "no number of seconds"))?.into())
            }
        };
        let [submit, start, end] = [Column::Submit, Column::Start, Column::End]
            .map(|column| self.zone.read(cell(column)).map_err(|rule| bad(column, &rule)));
        let start = start?.filter(|_| !given.is_empty());
        let Some(end) = end? else {
            return if state == "REQUEUED" {
                Ok(Row::Unfinished)
            } else {
                Err(bad(Column::End, "no time, though the job has ended"))
            };
        };
        let run = self.zone.settle(submit?, start, end, elapsed)?;
        let limit =
            Some(cell(Column::TimelimitRaw)).filter(|limit| !limit.is_empty()).unwrap_or(cell(Column::Timelimit));
        let has_exit_code = cell(Column::ExitCode).split_once(':').is_some_and(|(code, _)| code.parse::<u8>().is_ok());
        let [submit, start, end, elapsed] =
            [run.submit, run.start.unwrap_or(0), run.end, run.elapsed].map(|number| number.to_string());
        let [cluster, user, account, nodes, partition, qos, name] = [
            Column::Cluster,
            Column::User,
            Column::Account,
            Column::NodeList,
            Column::Partition,
            Column::QOS,
            Column::JobName,
        ]
        .map(cell);
        let exit = if has_exit_code { cell(Column::ExitCode) } else { "0:0" };
        let fields = [
            &id, &raw_id, cluster, user, account, &state, &submit, &start, &end, &elapsed, limit, &given, &asked, exit,
            nodes, partition, qos, "", "", name,
        ];
        let rows = ended(fields).ok_or_else(|| bad(Column::JobID, "no job's id"))?;
        let has_raw_id = !raw.is_empty() || !id.contains('_');
        Ok(Row::Jobs(
            rows.into_iter().map(|row| Record { row, has_raw_id, has_exit_code, unsure: run.unsure }).collect(),
        ))
    }

    fn row(&self) -> Result<Row, String> {
        let (mut cells, names) = (Vec::from_iter(&self.record), &self.header.names);
        if cells.iter().all(|cell| cell.trim().is_empty()) {
            return Ok(Row::Other);
        }
        // `sacct -p` ends each line with the separator.
        let named = names.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1);
        let most = if self.header.separator == b'|' { names.len() - named } else { usize::MAX };
        let empty = cells.iter().skip(named).rev().take(most).take_while(|cell| cell.trim().is_empty()).count();
        cells.truncate(cells.len() - empty);
        let count = format!("the header has {named} fields, and this line {}", cells.len());
        match cells.len().checked_sub(named) {
            None => Err(count + ". It is cut short, or a name has a line break in it"),
            Some(0) => self.job(&cells),
            Some(surplus) => {
                let free = FREE_TEXT.iter().filter_map(|free| names.iter().position(|name| name == free));
                let mut tries = free.filter(|_| self.header.separator == b'|').map(|at| {
                    let whole = cells[at..=at + surplus].join("|");
                    self.job(&[&cells[..at], &[whole.as_str()], &cells[at + surplus + 1..]].concat())
                });
                let first = tries.next().unwrap_or(Err(count));
                first.or_else(|cause| tries.find(Result::is_ok).unwrap_or(Err(cause)))
            }
        }
    }
}

impl Iterator for Export {
    type Item = io::Result<Row>;

    fn next(&mut self) -> Option<Self::Item> {
        match self.rows.read_record(&mut self.record) {
            Ok(false) => None,
            Err(cause) => Some(Err(cause.into())),
            Ok(true) => {
                let position = self.rows.position();
                // Only line feeds are counted, and a file may have none.
                let line = self.lines + (position.line() - 1).max(position.record());
                Some(Ok(self.row().unwrap_or_else(|cause| Row::Bad { line, cause })))
            }
        }
    }
}
