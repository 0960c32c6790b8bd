//! Checks what people typed, and gathers every problem so that all are reported at once.

use chrono::NaiveDate;
use scheduler_bridge::problem::Problem;
use scheduler_bridge::units::GpuSeconds;

use crate::error::{Error, Result};

const MAX_HOURS: f64 = 1e9;

/// Each method returns the cleaned value, or a placeholder after noting a problem.
#[derive(Default)]
pub struct Check {
    pub problems: Vec<Problem>,
}

impl Check {
    pub fn fail(&mut self, field: &str, message: impl Into<String>) {
        self.problems.push(Problem::new(field, message));
    }

    pub fn finish(self) -> Result {
        if self.problems.is_empty() { Ok(()) } else { Err(Error::Invalid(self.problems)) }
    }

    /// Text that may be empty, and may have several lines.
    pub fn prose(&mut self, field: &str, text: &str, max_chars: usize) -> String {
        let text = text.trim().replace("\r\n", "\n");
        let length = text.chars().count();
        if length > max_chars {
            self.fail(field, format!("This has {length} characters, and may have at most {max_chars}."));
        } else if text.contains(|c: char| c.is_control() && c != '\n' && c != '\t') {
            self.fail(field, "This holds a control character. Type it again as plain text.");
        }
        text
    }

    /// Text that may be empty, put on one line.
    pub fn line(&mut self, field: &str, text: &str, max_chars: usize) -> String {
        self.prose(field, &text.split_whitespace().collect::<Vec<_>>().join(" "), max_chars)
    }

    pub fn filled<'a>(&mut self, field: &str, text: &'a str) -> &'a str {
        if text.trim().is_empty() {
            self.fail(field, "Fill this in.");
        }
        text
    }

    /// A user's or project's name, which also names a folder. Letter case does not count.
    pub fn short_name(&mut self, field: &str, text: &str) -> String {
        let name = short_name(text);
        let plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
        if !plain || name.len() > 32 || !name.starts_with(|c: char| c.is_ascii_alphanumeric()) {
            let rule =
                "Use 1 to 32 letters (a to z), digits, dots, hyphens and underscores, starting with a letter or digit.";
            self.fail(field, rule);
        }
        name
    }

    pub fn email(&mut self, field: &str, text: &str) -> String {
        let address = text.trim();
        if !address.is_ascii() {
            self.fail(field, "Many mail servers refuse an address with accents or other scripts. Give one without.");
        } else if address.len() > 254 || address.contains(['"', ' ']) || address.parse::<lettre::Address>().is_err() {
            self.fail(field, "This is not an e-mail address. Write it like name@example.org.");
        }
        address.into()
    }

    /// A whole number, or nothing if the field is empty.
    pub fn count(&mut self, field: &str, text: &str) -> Option<u32> {
        let text = Some(text.trim()).filter(|text| !text.is_empty())?;
        text.parse()
            .inspect_err(|_| self.fail(field, format!("“{text}” is not a whole number from 0 to 4 billion.")))
            .ok()
    }

    /// A positive number such as `24`, `0,5`, `1e18` or `10^18`, or nothing if the field is empty.
    pub fn amount(&mut self, field: &str, text: &str) -> Option<f64> {
        let text: String = text.to_lowercase().trim_end_matches("gb").split_whitespace().collect();
        let powers = text.replace(',', ".").replace("x10^", "e").replace("*10^", "e").replace("10^", "1e");
        let amount = powers.parse::<f64>().ok().filter(|amount| *amount > 0.0 && amount.is_finite());
        if amount.is_none() && !text.is_empty() {
            self.fail(field, "Give a number above 0, such as 24 or 1e18.");
        }
        amount
    }

    /// `1,000` and `1.000` mean a thousand to some and one to others, so both are refused.
    pub fn hours(&mut self, field: &str, text: &str) -> GpuSeconds {
        let text: String = text.split_whitespace().collect();
        let ambiguous = text.rsplit_once(['.', ',']).is_some_and(|(whole, part)| part.len() == 3 && whole != "0");
        match text.replace(',', ".").parse::<f64>() {
            Ok(hours) if !ambiguous && hours * 3600.0 >= 0.5 && hours <= MAX_HOURS => {
                return GpuSeconds((hours * 3600.0).round() as i64);
            }
            _ if ambiguous => {
                self.fail(field, format!("“{text}” can be read two ways. Leave out thousands separators."))
            }
            _ => self.fail(field, "Give a number of GPU-hours above 0 and up to a billion, such as 500 or 0.5."),
        }
        GpuSeconds(0)
    }

    pub fn date(&mut self, field: &str, text: &str) -> Option<NaiveDate> {
        let date = text.trim().parse().ok().filter(|date| (2000..3000).contains(&chrono::Datelike::year(date)));
        if date.is_none() {
            self.fail(field, "Give a date as year-month-day, such as 2030-12-31.");
        }
        date
    }
}

/// The form in which user and project names are stored and looked up.
pub fn short_name(text: &str) -> String {
    text.trim().to_ascii_lowercase()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hours_are_read_as_people_type_them_unless_ambiguous() {
        let cases = [("500", 1_800_000), ("0,5", 1800), (" 1.25 ", 4500), ("10 000", 36_000_000), ("0.001", 4)];
        for (text, seconds) in cases {
            assert_eq!(Check::default().hours("hours", text), GpuSeconds(seconds), "{text}");
        }
        for text in ["1,000", "1.000", "1,000,000", "0", "-5", "", "NaN", "inf", "1e10", "ten"] {
            let mut check = Check::default();
            check.hours("hours", text);
            assert_eq!(check.problems.len(), 1, "{text}");
        }
    }
}
