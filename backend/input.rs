//! Checks what people typed, and gathers every problem so that all are reported at once.

use std::collections::BTreeSet;

use chrono::NaiveDate;
use frontend::Form;
use frontend::data::Role;
use scheduler_bridge::problem::{Problem, brief, listed};
use scheduler_bridge::rules::Needs;
use scheduler_bridge::units::{GpuSeconds, Minutes};
use serde::de::DeserializeOwned;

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

    /// Notes the problems of a check that was made elsewhere. Any other error is passed on.
    pub fn absorb(&mut self, outcome: Result) -> Result {
        match outcome {
            Err(Error::Invalid(problems)) => self.problems.extend(problems),
            other => other?,
        }
        Ok(())
    }

    /// Checks one value, for an operation that takes no other.
    pub fn alone<T>(read: impl FnOnce(&mut Self) -> T) -> Result<T> {
        let mut check = Self::default();
        let value = read(&mut check);
        check.finish().map(|()| value)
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

    pub fn switch(&mut self, field: &str, text: &str) -> bool {
        text.parse().map_err(|_| self.fail(field, format!("Give {field} as true or false."))).unwrap_or(false)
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
            self.fail(field, "Give a date as year-month-day, such as 2030-12-31, in the years 2000 to 2999.");
        }
        date
    }

    pub fn date_if_any(&mut self, field: &str, text: &str) -> Option<NaiveDate> {
        Some(text).filter(|text| !text.trim().is_empty()).and_then(|text| self.date(field, text))
    }

    /// The last day of something that must not be over before it begins, nor last longer than `years`.
    pub fn last_day(&mut self, field: &str, text: &str, first_day: NaiveDate, years: u32) -> NaiveDate {
        let day = self.date(field, text).unwrap_or(first_day);
        if day < first_day {
            self.fail(field, format!("It begins on {}, and cannot end before then.", frontend::data::day(first_day)));
        } else if day > first_day + chrono::Months::new(12 * years) {
            self.fail(field, format!("It may last {years} years at most. Check the year."));
        }
        day
    }

    /// A length of time, or nothing if the field is empty.
    pub fn time(&mut self, field: &str, text: &str) -> Option<Minutes> {
        match Some(text).filter(|text| !text.trim().is_empty())?.parse::<Minutes>() {
            Ok(time) if time.0 > 0 && time <= Needs::LONGEST => return Some(time),
            Ok(_) => self.fail(field, format!("Give a time from 1 min to {}.", Needs::LONGEST)),
            Err(why) => self.fail(field, why),
        }
        None
    }

    /// One of an enum's words, in any letter case.
    pub fn choice<T: DeserializeOwned>(&mut self, field: &str, text: &str, allowed: &str) -> Option<T> {
        let choice = serde_json::from_value(text.trim().to_lowercase().into()).ok();
        if choice.is_none() {
            self.fail(field, format!("“{}” is not {allowed}.", brief(text)));
        }
        choice
    }

    /// A member, unless another role is given.
    pub fn role(&mut self, field: &str, text: &str) -> Role {
        let given = Some(text).filter(|text| !text.trim().is_empty());
        given.and_then(|text| self.choice(field, text, "a role. Give member, manager or lead")).unwrap_or_default()
    }

    /// Some of `known`, from fields that each hold one or several between commas.
    pub fn among<'a>(
        &mut self,
        field: &str,
        form: &Form,
        known: impl Iterator<Item = &'a String> + Clone,
    ) -> Vec<String> {
        let mut chosen = BTreeSet::new();
        for typed in form.all(field) {
            match known.clone().find(|name| name.eq_ignore_ascii_case(typed)) {
                Some(name) => drop(chosen.insert(name.clone())),
                None => {
                    self.fail(field, format!("There is no “{}” here, only {}.", brief(typed), listed(known, "and")));
                    break;
                }
            }
        }
        chosen.into_iter().collect()
    }

    /// Why something is asked for, or refused.
    pub fn reason(&mut self, field: &str, text: &str) -> String {
        if text.trim().is_empty() {
            self.fail(field, "Give a reason.");
        }
        self.prose(field, text, 2000)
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
