//! Shows a program's output as a terminal would: in colour, and with progress bars drawn over themselves.

use anstyle::{Ansi256Color, Color, RgbColor};
use anstyle_lossy::{color_to_ansi, palette};
use anstyle_parse::{Params, Parser, Perform};
use leptos::prelude::*;

use super::table::query_with;
use super::text::bytes;
use super::{button, group};
use crate::data::LogPiece;

/// A program can go back up so many lines.
const ROWS: usize = 40;
/// A longer line goes on in the next.
const COLUMNS: usize = 10_000;
const COLOURS: [&str; 8] = ["grey", "red", "green", "yellow", "blue", "magenta", "cyan", ""];

#[derive(Clone, Copy, Default, PartialEq)]
struct Style {
    colour: Option<u8>,
    bold: bool,
    faint: bool,
    underlined: bool,
    /// Any background. Its own colour could hide the text in one of the themes.
    marked: bool,
}

#[derive(Default)]
struct Grid {
    lines: Vec<Vec<(char, Style)>>,
    row: usize,
    column: usize,
    style: Style,
}

#[derive(Default)]
pub struct Screen {
    parser: Parser,
    grid: Grid,
}

/// The nearest of the eight, from the numbers after a 38 or a 48.
fn extended(numbers: &mut impl Iterator<Item = u16>) -> Option<u8> {
    let mut next = || numbers.next().map(|number| number as u8);
    let colour = match next()? {
        5 => Color::Ansi256(Ansi256Color(next()?)),
        _ => Color::Rgb(RgbColor(next()?, next()?, next()?)),
    };
    Some(color_to_ansi(colour, palette::VGA) as u8 % 8)
}

impl Style {
    fn change(&mut self, mut numbers: impl Iterator<Item = u16>) {
        while let Some(number) = numbers.next() {
            match number {
                0 => *self = Self::default(),
                1 => self.bold = true,
                2 => self.faint = true,
                22 => (self.bold, self.faint) = (false, false),
                4 | 24 => self.underlined = number == 4,
                30..38 | 90..98 => self.colour = Some((number % 10) as u8),
                38 => self.colour = extended(&mut numbers),
                39 => self.colour = None,
                48 => self.marked = extended(&mut numbers).is_some(),
                7 | 41..48 | 100..108 => self.marked = true,
                27 | 40 | 49 => self.marked = false,
                _ => {}
            }
        }
    }

    fn classes(self) -> String {
        let colour = self.colour.map(|colour| COLOURS[usize::from(colour)]).filter(|name| !name.is_empty());
        let others = [
            (self.bold, "bold"),
            (self.faint && colour.is_none(), "grey"),
            (self.underlined, "underlined"),
            (self.marked, "marked"),
        ];
        Vec::from_iter(colour.into_iter().chain(others.into_iter().filter(|other| other.0).map(|other| other.1)))
            .join(" ")
    }
}

impl Grid {
    fn line(&mut self) -> &mut Vec<(char, Style)> {
        self.lines.resize_with(self.lines.len().max(self.row + 1), Vec::new);
        &mut self.lines[self.row]
    }
}

impl Perform for Grid {
    fn print(&mut self, letter: char) {
        if self.column >= COLUMNS {
            self.execute(b'\n');
        }
        let (column, style) = (self.column, self.style);
        let line = self.line();
        line.resize(line.len().max(column + 1), (' ', Style::default()));
        line[column] = (letter, style);
        self.column += 1;
    }

    fn execute(&mut self, byte: u8) {
        match byte {
            b'\n' => {
                (self.row, self.column) = (self.row + 1, 0);
                self.line();
            }
            b'\r' => self.column = 0,
            b'\t' => self.print('\t'),
            0x08 => self.column = self.column.saturating_sub(1),
            _ => {}
        }
    }

    fn csi_dispatch(&mut self, params: &Params, intermediates: &[u8], _: bool, action: u8) {
        let first = usize::from(params.iter().flatten().next().copied().unwrap_or(0));
        let (count, column, last_row) = (first.max(1), self.column, self.lines.len().saturating_sub(1));
        match action {
            _ if !intermediates.is_empty() => {}
            b'm' => self.style.change(params.iter().flatten().copied()),
            b'A' | b'F' => self.row = self.row.saturating_sub(count).max(self.lines.len().saturating_sub(ROWS)),
            b'B' | b'E' => self.row = (self.row + count).min(last_row),
            b'C' => self.column += count,
            b'G' => self.column = count - 1,
            b'D' => self.column = column.saturating_sub(count),
            b'K' => self.line().truncate(if first == 0 { column } else { 0 }),
            b'J' if first == 0 => {
                self.line().truncate(column);
                self.lines.truncate(self.row + 1);
            }
            _ => {}
        }
        if b"EF".contains(&action) {
            self.column = 0;
        }
        // A few bytes must not make a long line.
        self.column = self.column.min(self.line().len() + 80);
    }
}

fn html(lines: &[Vec<(char, Style)>]) -> String {
    let run = |run: &[(char, Style)]| {
        let text = html_escape::encode_text(&String::from_iter(run.iter().map(|cell| cell.0))).into_owned();
        match run[0].1.classes() {
            classes if classes.is_empty() => text,
            classes => format!("<span class=\"{classes}\">{text}</span>"),
        }
    };
    Vec::from_iter(lines.iter().map(|line| String::from_iter(line.chunk_by(|one, next| one.1 == next.1).map(run))))
        .join("\n")
}

impl Screen {
    /// The text may end in the middle of an escape sequence.
    pub fn feed(&mut self, text: &str) {
        text.bytes().for_each(|byte| self.parser.advance(&mut self.grid, byte));
    }

    /// Takes away the lines that can no longer change, as HTML.
    pub fn take_settled(&mut self) -> String {
        let count = self.grid.lines.len().saturating_sub(ROWS).min(self.grid.row);
        self.grid.row -= count;
        if count == 0 { String::new() } else { html(&Vec::from_iter(self.grid.lines.drain(..count))) + "\n" }
    }

    pub fn html(&self) -> String {
        html(&self.grid.lines)
    }
}

/// `class` is `log` or `script`.
pub fn output(id: Option<&'static str>, class: &'static str, label: &'static str, text: &str) -> AnyView {
    let mut screen = Screen::default();
    screen.feed(text);
    view! {
        <pre id=id class=format!("{class} screen") role=id aria-label=id.map(|_| label) tabindex="0">
            <span inner_html=screen.html()></span>
        </pre>
    }
    .into_any()
}

/// Which part of a long file is shown, with links to the others.
pub fn stretch(piece: &LogPiece) -> Option<AnyView> {
    let (earlier, later) = (piece.offset > 0, piece.next_offset + 4 < piece.size);
    let to = |shown: bool, offset: String, label| shown.then(|| button(query_with("offset", Some(&offset)), label));
    let links = [
        to(earlier, "0".into(), "Start"),
        to(earlier, piece.offset.saturating_sub(LogPiece::BYTES).to_string(), "Earlier"),
        to(later, piece.next_offset.to_string(), "Later"),
        to(later, "end".into(), "End"),
    ];
    let which = if later {
        format!("From {} on, of {}.", bytes(piece.offset), bytes(piece.size))
    } else {
        format!("This is the end, of {}.", bytes(piece.size))
    };
    let note = view! { <p class="minor">{which}</p> }.into_any();
    (earlier || later).then(|| group("stretch", [note, group("buttons", links.into_iter().flatten())]))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(text: &str) -> String {
        let mut screen = Screen::default();
        screen.feed(text);
        screen.html()
    }

    #[test]
    fn bars_are_drawn_over_and_text_stays_text() {
        assert_eq!(shown(" 10%|#\r100%|##\r\ndone\n"), "100%|##\ndone\n");
        assert_eq!(shown("outer 1\ninner 9\x1b[A\router 2\n\r\x1b[Kinner"), "outer 2\ninner");
        assert_eq!(shown("\x1b[1;31m<b>\x1b[m\x1b]0;title\x07é"), "<span class=\"red bold\">&lt;b&gt;</span>é");
        assert_eq!(shown("\x1b[38;2;0;200;0;4mok\x1b[39;24m."), "<span class=\"green underlined\">ok</span>.");
    }

    #[test]
    fn a_stream_shows_the_same_however_it_is_cut() {
        let mut random = fastrand::Rng::with_seed(5);
        let words = [
            "a",
            "é<",
            "\n",
            "\n",
            "\r",
            "\x1b[31m",
            "\x1b[m",
            "\x1b[3A",
            "\x1b[99A",
            "\x1b[K",
            "\x1b[9999C",
            "\x08",
            "\x1b[",
            "\x1b[2B",
        ];
        for _ in 0..100 {
            let text: String = (0..3000).filter_map(|_| random.choice(words)).collect();
            let (mut screen, mut seen, mut rest) = (Screen::default(), String::new(), text.as_str());
            while !rest.is_empty() {
                let (piece, later) = rest.split_at(rest.ceil_char_boundary(random.usize(1..200)));
                screen.feed(piece);
                (seen, rest) = (seen + &screen.take_settled(), later);
            }
            assert_eq!(seen + &screen.html(), shown(&text));
        }
    }
}
