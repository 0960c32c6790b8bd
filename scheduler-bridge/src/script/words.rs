//! Finds a script's directives and splits them into words, by sbatch's rules and not a shell's.

use std::ops::Range;

use crate::problem::brief;

/// Each fix quotes its line, so this bounds the size of a verdict.
const MAX_LINE_BYTES: usize = 16 << 10;

#[derive(Debug)]
pub struct Word {
    pub text: String,
    pub span: Range<usize>,
    /// Where its line starts.
    pub line: usize,
}

/// A line that cannot be split.
pub struct Fault {
    pub span: Range<usize>,
    pub cause: String,
    /// A label, and the text to put at the span.
    pub fix: Option<(String, String)>,
    /// The line's words as they would be after that.
    pub meant: Vec<Word>,
}

#[derive(Default)]
pub struct Header {
    /// Of all lines together: to sbatch, an option's value may stand on the next line.
    pub words: Vec<Word>,
    pub faults: Vec<Fault>,
    /// Where the line after the last directive starts.
    pub end: usize,
    pub first_command: usize,
}

/// Each line without its line break, and where it starts.
pub fn lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    text.split_inclusive('\n')
        .scan(0, |next, line| Some((std::mem::replace(next, *next + line.len()), line.trim_end_matches('\n'))))
}

fn is_space(c: char) -> bool {
    c.is_ascii_whitespace() || c == '\x0b'
}

pub fn is_command(line: &str) -> bool {
    line.trim_start_matches(is_space).starts_with(|c| c != '#')
}

/// What follows the keyword, if the line is a directive.
pub fn directive(line: &str) -> Option<&str> {
    line.strip_prefix("#SBATCH").or_else(|| line.strip_prefix("#SLURM"))
}

/// Splits `text`, which starts at the byte `offset` on the line that starts at `line`.
/// Quotes group, a backslash takes the next character as it is, and a bare `#` starts a comment.
pub fn split(text: &str, offset: usize, line: usize) -> Result<Vec<Word>, Fault> {
    let mut words = Vec::new();
    let mut rest = text.char_indices().peekable();
    while words.len() <= super::MAX_WORDS {
        while rest.next_if(|(_, c)| is_space(*c)).is_some() {}
        let Some(&(start, _)) = rest.peek() else { break };
        let (mut word, mut quote, mut escaped, mut opened) = (String::new(), None, false, start);
        while let Some((at, c)) = rest.next_if(|(_, c)| quote.is_some() || !(is_space(*c) || (*c == '#' && !escaped))) {
            match c {
                _ if std::mem::take(&mut escaped) => word.push(c),
                '\\' => escaped = true,
                _ if quote == Some(c) => quote = None,
                '"' | '\'' if quote.is_none() => (quote, opened) = (Some(c), at),
                _ => word.push(c),
            }
        }
        let span = offset + start..offset + rest.peek().map_or(text.len(), |(at, _)| *at);
        if let Some(quote) = quote {
            let (before, after) = (&text[start..opened], text[opened + 1..].trim_end().trim_end_matches('\\'));
            // One inside a word is an apostrophe; any other lacks its partner.
            let opens = before.is_empty() || before.ends_with('=');
            let mended =
                if opens { format!("{before}{quote}{after}{quote}") } else { format!("{before}\\{quote}{after}") };
            let mended_words = if mended.matches(['"', '\'']).count() <= 2 {
                split(&mended, 0, line).unwrap_or_default()
            } else {
                Vec::new()
            };
            words.extend(mended_words.into_iter().map(|word| Word { span: span.clone(), ..word }));
            let fix = Some((format!("write {}", brief(&mended)), mended));
            return Err(Fault { span, cause: format!("The quote {quote} is never closed."), fix, meant: words });
        }
        if word.is_empty() {
            break;
        }
        words.push(Word { text: word, span, line });
    }
    Ok(words)
}

pub fn header(text: &str) -> Header {
    let mut header = Header { first_command: text.len(), ..Header::default() };
    for (start, line) in lines(text) {
        if is_command(line) {
            header.first_command = start;
            break;
        }
        if start == 0 || directive(line).is_some() || line.starts_with("#PBS") || line.starts_with("#BSUB") {
            header.end = (start + line.len() + 1).min(text.len());
        }
        let Some(rest) = directive(line).filter(|_| header.words.len() + header.faults.len() <= super::MAX_WORDS)
        else {
            continue;
        };
        if line.len() > MAX_LINE_BYTES {
            let cause = format!("A directive's line may have at most {MAX_LINE_BYTES} bytes.");
            header.faults.push(Fault { span: start..start, cause, fix: None, meant: Vec::new() });
            continue;
        }
        match split(rest, start + line.len() - rest.len(), start) {
            Ok(words)
                if words
                    .first()
                    .is_some_and(|word| ["hetjob", "packjob"].contains(&word.text.to_lowercase().as_str())) =>
            {
                let cause = "The portal does not take heterogeneous jobs. Submit each part as a job of its own.".into();
                header.faults.push(Fault { span: start..start + line.len(), cause, fix: None, meant: Vec::new() });
            }
            Ok(words) => header.words.extend(words),
            Err(mut fault) => {
                header.words.append(&mut fault.meant);
                header.faults.push(fault);
            }
        }
    }
    header
}
