//! Users' text, in files that spreadsheets open.

/// A spreadsheet runs a cell that starts like a formula, unless an apostrophe marks it as text.
pub fn inert(text: &str) -> String {
    let risky = text.starts_with(['=', '+', '-', '@', '\t', '\r']);
    format!("{}{text}", if risky { "'" } else { "" })
}
