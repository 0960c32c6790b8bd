//! What is drawn on a chart. It is written as text, piece by piece: as components, or even through `format!`, its
//! thousands of numbers would take most of a page's time.

pub const TOP: f64 = 10.0;
pub const PLOT_HEIGHT: f64 = 170.0;
const LINE_HEIGHT: i64 = 17;

pub trait Piece: Sized {
    fn append(self, out: &mut String);

    fn text(self) -> String {
        let mut text = String::new();
        self.append(&mut text);
        text
    }
}

/// Markup. Anything that a user may have written is [`Text`].
impl Piece for &'static str {
    fn append(self, out: &mut String) {
        out.push_str(self);
    }
}

impl Piece for i64 {
    fn append(self, out: &mut String) {
        out.push_str(itoa::Buffer::new().format(self));
    }
}

struct Text<'a>(&'a str);

impl Piece for Text<'_> {
    fn append(self, out: &mut String) {
        html_escape::encode_double_quoted_attribute_to_string(self.0, out);
    }
}

/// A number, its decimals, and its unit.
#[derive(Clone, Copy)]
pub struct Fixed(f64, u32, &'static str);

impl Piece for Fixed {
    fn append(self, out: &mut String) {
        let (Self(value, _, unit), scale) = (self, 10_i64.pow(self.1));
        let digits = (value.abs() * scale as f64 + 0.5) as i64;
        out.push_str(if value < 0.0 { "-" } else { "" });
        (digits / scale).append(out);
        // The leading 1 keeps the zeros that follow it.
        out.extend([".", &itoa::Buffer::new().format(scale + digits % scale)[1..], unit]);
    }
}

pub fn px(value: f64) -> Fixed {
    Fixed(value, 1, "")
}

pub fn percent(share: f64) -> Fixed {
    Fixed(100.0 * share, 2, "%")
}

macro_rules! append {
    ($out:expr, $($piece:expr),+ $(,)?) => {{ $($piece.append(&mut $out);)+ }};
}

pub struct Marks {
    shapes: String,
    strips: String,
}

impl Default for Marks {
    /// With room for a month's.
    fn default() -> Self {
        Self { shapes: String::with_capacity(32 << 10), strips: String::with_capacity(24 << 10) }
    }
}

impl Marks {
    /// In the middle of its slot.
    pub fn bar(&mut self, colour: usize, [left, slot]: [f64; 2], [top, bottom]: [f64; 2]) {
        append!(self.shapes, "<rect class=\"series-", colour as i64, "\" x=\"", percent(left + 0.14 * slot));
        append!(self.shapes, "\" width=\"", percent(0.72 * slot), "\" y=\"", px(top));
        append!(self.shapes, "\" height=\"", px(bottom - top), "\"/>");
    }

    pub fn line(&mut self, class: &'static str, [x1, x2]: [f64; 2], [y1, y2]: [f64; 2]) {
        append!(self.shapes, "<line class=\"", class, "\" x1=\"", percent(x1), "\" y1=\"", px(y1));
        append!(self.shapes, "\" x2=\"", percent(x2), "\" y2=\"", px(y2), "\"/>");
    }

    /// A strip of the chart that leads to its jobs, and shows its `lines` on hover or focus. Those stand clear of it.
    pub fn strip(&mut self, [left, width]: [f64; 2], href: &str, lines: &[String]) {
        let size = 7 * lines.iter().map(|line| line.chars().count()).max().unwrap_or(0) as i64 + 16;
        let (side, start) = if left < 0.5 { ("100%", -size) } else { ("0", 0) };
        append!(self.strips, "<a href=\"", Text(href), "\" aria-label=\"", Text(&lines.join(". ")), "\">");
        append!(self.strips, "<rect class=\"slot\" x=\"", percent(left), "\" width=\"", percent(width));
        append!(self.strips, "\" y=\"", TOP as i64, "\" height=\"", PLOT_HEIGHT as i64, "\"/>");
        append!(self.strips, "<svg class=\"tip\" x=\"", side, "\" y=\"4\"><rect x=\"", start, "\" width=\"", size);
        append!(self.strips, "\" height=\"", LINE_HEIGHT * lines.len() as i64 + 10, "\" rx=\"6\"/>");
        for (row, line) in (1_i64..).zip(lines) {
            append!(self.strips, "<text x=\"", start + 8, "\" y=\"", LINE_HEIGHT * row, "\">", Text(line), "</text>");
        }
        self.strips += "</svg></a>";
    }

    pub fn finish(self) -> String {
        self.shapes + &self.strips
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_keep_their_zeros_and_text_stays_text() {
        let written = [px(0.04), px(-3.26), px(169.97), percent(0.0305), percent(1.0)].map(Piece::text);
        assert_eq!(written, ["0.0", "-3.3", "170.0", "3.05%", "100.00%"]);
        let mut marks = Marks::default();
        marks.strip([0.0, 0.5], "/?a&\"", &["<b>\"".into()]);
        let strip = marks.finish();
        assert!(strip.starts_with(r#"<a href="/?a&amp;&quot;" aria-label="&lt;b&gt;&quot;">"#), "{strip}");
        assert!(strip.ends_with(">&lt;b&gt;&quot;</text></svg></a>"), "{strip}");
    }
}
