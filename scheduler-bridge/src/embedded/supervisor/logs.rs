//! Stands between a job and its log. That bounds the log, and keeps `echo > /dev/stderr` from erasing it.

use std::fs::File;
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::path::Path;

use cap_std::fs::{Dir, OpenOptions, OpenOptionsExt};

use crate::embedded::{Launch, Start};
use crate::host::{make_folder, open_regular};
use crate::output::Names;
use crate::scheduler::JobState;
use crate::units::{JobId, MebiBytes};

/// How much of the end of a log that is too long is kept, since that is where an error stands.
const TAIL_BYTES: usize = 64 << 10;

/// One file for both streams, or one for each. A missing one is `/dev/null`.
pub struct Logs {
    files: Vec<Option<File>>,
    most: MebiBytes,
}

pub struct Copy<'a> {
    pipe: PipeReader,
    file: Option<&'a File>,
    most: MebiBytes,
}

impl Logs {
    /// Slurm fails a job whose output's folder is missing. Here it is made. A later attempt adds to the log.
    pub fn open(home: &Dir, launch: &Launch) -> io::Result<Self> {
        let Start { ticket, placement, .. } = &launch.start;
        let (name, user, node) = (&ticket.name, &ticket.owner.name, &placement.node);
        let mut paths = Vec::from(
            ticket.output.files(&Names { job: ticket.job, task: ticket.task, name, user, node }, &ticket.folder),
        );
        paths.dedup();
        let open = |path: &String| {
            let above = Path::new(path).parent().filter(|above| *above != Path::new(&ticket.folder));
            above.map_or(Ok(()), |above| make_folder(home, above))?;
            let file = File::from(open_regular(home, path, OpenOptions::new().append(true).create(true).mode(0o600))?);
            if !ticket.output.append && ticket.restarts == 0 && file.metadata()?.len() > 0 {
                file.set_len(0)?;
            }
            Ok(file)
        };
        let explain = |path: &String, cause: io::Error| io::Error::other(format!("cannot write ~/{path}: {cause}"));
        make_folder(home, Path::new(&ticket.folder)).map_err(|cause| explain(&ticket.folder, cause))?;
        let files = paths
            .iter()
            .map(|path| path.as_ref().map(|path| open(path).map_err(|cause| explain(path, cause))).transpose());
        Ok(Self { files: files.collect::<io::Result<_>>()?, most: launch.bounds.log })
    }

    /// Says in the log of errors, as Slurm does, that the job did not end by itself.
    pub fn mark(&self, job: JobId, state: JobState) {
        let what = match state {
            JobState::Cancelled => "CANCELLED",
            JobState::Timeout => "CANCELLED DUE TO TIME LIMIT",
            JobState::OutOfMemory => "KILLED: OUT OF MEMORY",
            JobState::Requeued => "CANCELLED DUE TO JOB REQUEUE",
            _ => return,
        };
        self.files
            .last()
            .into_iter()
            .flatten()
            .for_each(|mut log| drop(log.write_all(format!("*** JOB {job} {what} ***\n").as_bytes())));
    }

    /// Where a sandbox's two streams are to go. One pipe for one file keeps them in order.
    pub fn pipes(&self) -> io::Result<([PipeWriter; 2], Vec<Copy<'_>>)> {
        let (mut writers, mut copies) = (Vec::new(), Vec::new());
        for file in &self.files {
            let (pipe, writer) = io::pipe()?;
            writers.push(writer);
            copies.push(Copy { pipe, file: file.as_ref(), most: self.most });
        }
        Ok(([writers[0].try_clone()?, writers[writers.len() - 1].try_clone()?], copies))
    }
}

impl Copy<'_> {
    /// Goes on reading when the file cannot be written, so that a full disk does not block the job.
    pub fn run(mut self) {
        let write = |bytes: &[u8]| drop(self.file.map(|mut file| file.write_all(bytes)));
        let (mut buffer, mut tail) = (vec![0; 16 << 10], Vec::new());
        let mut room = self.most.bytes() as usize;
        while let Ok(length @ 1..) = self.pipe.read(&mut buffer) {
            let (kept, rest) = buffer[..length].split_at(length.min(room));
            room -= kept.len();
            write(kept);
            if tail.is_empty() && !rest.is_empty() {
                write(format!("\n[A log holds {}. Its last lines follow when the job ends.]\n", self.most).as_bytes());
            }
            tail.extend(rest);
            tail.drain(..tail.len().saturating_sub(TAIL_BYTES));
        }
        write(&tail);
    }
}
