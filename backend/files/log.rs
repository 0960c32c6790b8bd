//! Reads a log in bounded pieces while it grows.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};

use frontend::data::LogPiece;

pub async fn piece(file: File, offset: Option<u64>, ended: bool) -> crate::error::Result<LogPiece> {
    Ok(tokio::task::spawn_blocking(move || read(&file, offset, ended)).await.map_err(io::Error::from)??)
}

/// A piece ends on a whole character, unless nothing more will be written. A log that was cut is read from its start.
fn read(mut file: &File, offset: Option<u64>, ended: bool) -> io::Result<LogPiece> {
    let length = file.metadata()?.len();
    let mut start =
        offset.map_or(length.saturating_sub(LogPiece::BYTES), |offset| if offset > length { 0 } else { offset });
    let mut bytes = Vec::new();
    file.seek(SeekFrom::Start(start))?;
    file.take(LogPiece::BYTES).read_to_end(&mut bytes)?;
    let complete = ended && start + bytes.len() as u64 >= length;
    if offset.is_none() && start > 0 {
        let partial_line = bytes.iter().take(4096).position(|byte| b"\r\n".contains(byte)).map_or(0, |end| end + 1);
        start += bytes.drain(..partial_line).len() as u64;
    }
    if !complete {
        let unfinished = bytes.utf8_chunks().last().map_or(0, |chunk| chunk.invalid().len());
        bytes.truncate(bytes.len() - unfinished);
    }
    let text = String::from_utf8_lossy(&bytes).into_owned();
    Ok(LogPiece { offset: start, next_offset: start + bytes.len() as u64, text, complete, size: length })
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn pieces_join_up_to_the_whole_however_it_was_written() {
        let mut random = fastrand::Rng::with_seed(8);
        let whole: String = (0..200_000).filter_map(|_| random.choice(['a', '\n', 'é', '→', '😀'])).collect();
        let mut writer = tempfile::NamedTempFile::new().unwrap();
        let reader = writer.reopen().unwrap();
        let (mut seen, mut offset, mut rest) = (String::new(), 0, whole.as_bytes());
        loop {
            let most = 1 << random.u8(0..19);
            writer.write_all(rest.split_off(..random.usize(..=most).min(rest.len())).unwrap()).unwrap();
            let piece = read(&reader, Some(offset), rest.is_empty()).unwrap();
            seen += &piece.text;
            offset = piece.next_offset;
            if piece.complete {
                break;
            }
        }
        assert!(seen == whole);
        let end = read(&reader, None, true).unwrap();
        assert!(end.offset > 0 && whole.ends_with(&format!("\n{}", end.text)));
    }
}
