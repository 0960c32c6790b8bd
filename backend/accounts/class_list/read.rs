//! Reads a class list as spreadsheets and course systems save it. Columns are found by their headings.

use crate::accounts::store::Profile;

pub const MAX_BYTES: usize = 1 << 20;
const MAX_ROWS: usize = 5000;
/// A title and notes may stand above the header.
const HEADER_WITHIN: usize = 30;

#[derive(Clone, Copy, PartialEq)]
enum Column {
    Email,
    Name,
    FirstName,
    LastName,
    Username,
    Role,
    Affiliation,
}

/// Each column's headings, in small letters with nothing between the words.
const HEADINGS: [(Column, &str); 7] = [
    (
        Column::Email,
        "email mail emailaddress mailaddress emailadresse courriel adresseemail adressedecourriel studentemail",
    ),
    (Column::Name, "name fullname displayname student studentname nom"),
    (Column::FirstName, "firstname givenname forename first prénom prenom vorname"),
    (Column::LastName, "lastname surname familyname last nomdefamille nachname"),
    (Column::Username, "username user login loginid loginname account uid benutzername identifiant"),
    (Column::Role, "role rôle rolle"),
    (Column::Affiliation, "affiliation department institution institute"),
];

#[derive(Clone)]
pub struct Entry {
    pub line: u64,
    pub profile: Profile,
    pub role: String,
    /// It has cells under no heading, so the others may have shifted.
    pub overlong: bool,
}

/// What to call a profile's field in a message.
pub fn title(field: &str) -> &'static str {
    match field {
        "email" => "Address",
        "username" => "User name",
        "role" => "Role",
        "affiliation" => "Affiliation",
        _ => "Name",
    }
}

fn column(heading: &str) -> Option<Column> {
    let word: String = heading.to_lowercase().chars().filter(|c| c.is_alphabetic()).collect();
    HEADINGS.iter().find(|(_, words)| words.split(' ').any(|known| known == word)).map(|(column, _)| *column)
}

/// Each row that is not empty, with its line.
fn rows(text: &str, separator: u8) -> impl Iterator<Item = (u64, Vec<String>)> {
    let mut builder = csv::ReaderBuilder::new();
    let records =
        builder.delimiter(separator).has_headers(false).flexible(true).from_reader(text.as_bytes()).into_records();
    let cell = |cell: &str| cell.trim().trim_matches('"').split_whitespace().collect::<Vec<_>>().join(" ");
    let rows = records.map_while(Result::ok).map(move |record| {
        // A record's position is where the one before it ended, which is before any empty lines.
        let (line, byte) = record.position().map_or((0, 0), |at| (at.line(), at.byte() as usize));
        let skipped = text.as_bytes()[byte..].iter().take_while(|byte| **byte == b'\n').count();
        (line + skipped as u64, record.iter().map(cell).collect::<Vec<_>>())
    });
    rows.filter(|(_, cells)| cells.iter().any(|cell| !cell.is_empty()))
}

struct Header {
    separator: u8,
    line: u64,
    columns: Vec<Option<Column>>,
}

fn header(text: &str) -> Result<Header, String> {
    let found = |separator: u8| {
        let mut headers = rows(text, separator).take(HEADER_WITHIN).filter(|(_, cells)| !cells.concat().contains('@'));
        headers.find_map(|(line, cells)| {
            let columns: Vec<_> = cells.iter().map(|cell| column(cell)).collect();
            columns.contains(&Some(Column::Email)).then_some(Header { separator, line, columns })
        })
    };
    let first = text.lines().map(str::trim).find(|line| !line.is_empty()).unwrap_or_default();
    let only_addresses = first.parse::<lettre::Address>().is_ok() && !first.contains([',', ';', '|']);
    let bare = only_addresses.then(|| Header { separator: b'\t', line: 0, columns: vec![Some(Column::Email)] });
    let best = b"|\t;,".iter().filter_map(|separator| found(*separator)).max_by_key(|header| header.columns.len());
    let header = best
        .or(bare)
        .ok_or("No row names the columns. Add one with “email”, and if you like “name”, “username” and “role”.")?;
    let twice =
        HEADINGS.iter().find(|(column, _)| header.columns.iter().filter(|each| **each == Some(*column)).count() > 1);
    match twice.and_then(|(_, words)| words.split(' ').next()) {
        Some(word) => Err(format!("Line {} has two columns for “{word}”. Remove one.", header.line)),
        None => Ok(header),
    }
}

pub fn entries(text: &str) -> Result<Vec<Entry>, String> {
    if text.len() > MAX_BYTES {
        return Err(format!("A list may have at most {} KiB.", MAX_BYTES >> 10));
    }
    let text = &text.replace("\r\n", "\n").replace('\r', "\n");
    let Header { separator, line: header_line, columns } = header(text)?;
    let is_header = |cells: &[String]| {
        !cells.concat().contains('@') && cells.iter().map(|cell| column(cell)).eq(columns.iter().copied())
    };
    let entry = |(line, cells): (u64, Vec<String>)| {
        let cell = |wanted| {
            columns.iter().zip(&cells).find(|(column, _)| **column == Some(wanted)).map_or("", |(_, cell)| cell)
        };
        // Beside one half of a name, “name” is the other half or the whole.
        let has = |name: &str, part: &str| format!(" {} ", name.replace(',', "")).contains(&format!(" {part} "));
        let name = match [Column::FirstName, Column::LastName, Column::Name].map(cell) {
            [first, last, ""] => format!("{first} {last}"),
            [first, "", name] if !has(name, first) => format!("{first} {name}"),
            ["", last, name] if !has(name, last) => format!("{name} {last}"),
            [.., name] => name.into(),
        };
        let profile = Profile {
            name: name.trim().into(),
            username: cell(Column::Username).into(),
            email: cell(Column::Email).trim_start_matches("mailto:").into(),
            affiliation: cell(Column::Affiliation).into(),
            ..Profile::default()
        };
        let role =
            Some(cell(Column::Role)).filter(|role| !role.eq_ignore_ascii_case("student")).unwrap_or_default().into();
        Entry { line, profile, role, overlong: cells.iter().skip(columns.len()).any(|cell| !cell.is_empty()) }
    };
    let people = rows(text, separator).filter(|(line, cells)| *line > header_line && !is_header(cells));
    let entries: Vec<_> = people.take(MAX_ROWS + 1).map(entry).collect();
    match entries.len() {
        0 => Err("The list has nobody in it.".into()),
        1..=MAX_ROWS => Ok(entries),
        _ => Err(format!("A list may have at most {MAX_ROWS} rows. Split it.")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_reads_the_same_however_it_was_saved() {
        let mut random = fastrand::Rng::with_seed(4);
        for _ in 0..500 {
            let names = ["Test One", "Two, Test", "Test “3”; Jr", "Tëst|Four", "=Five"];
            let people: Vec<_> = (0..random.usize(1..6))
                .map(|n| [format!("t{n}@example.org"), names[n].into(), format!("u{n}"), "7".into()])
                .collect();
            let (mut order, separator) = ([0, 1, 2, 3], random.choice(b",;\t|").unwrap());
            random.shuffle(&mut order);
            let heading = [["E-Mail", "Full name", "LOGIN", "Points"], ["email address ", "name", "user_name", ""]]
                [random.usize(0..2)];
            let end = random.choice(["\n", "\r\n", "\r"]).unwrap();
            let mut lines = Vec::from_iter(random.choice(["Course list, spring", "sep=;", ""]).map(String::from));
            let mut expected = Vec::new();
            for (index, cells) in [heading.map(String::from)].iter().chain(&people).enumerate() {
                let quote = |cell: &String| {
                    if cell.contains(char::from(*separator)) || index % 2 == 0 {
                        format!("\"{cell}\"")
                    } else {
                        format!("{cell} ")
                    }
                };
                lines.push(order.map(|column| quote(&cells[column])).join(&char::from(*separator).to_string()));
                expected.push((lines.len() as u64, cells[..3].to_vec()));
                lines.extend(
                    (0..random.u8(0..3)).map(|_| char::from(*separator).to_string().repeat(random.usize(0..4))),
                );
            }
            let read = entries(&lines.join(end)).unwrap().into_iter();
            let read: Vec<_> = read
                .map(|Entry { line, profile, .. }| (line, vec![profile.email, profile.name, profile.username]))
                .collect();
            assert_eq!(read, expected[1..], "{lines:?}");
        }
    }

    #[test]
    fn what_cannot_be_told_is_refused() {
        for (text, cause) in
            [("Test One,one@example.org", "No row names"), ("email,mail\na,b", "two columns"), ("email\n\n", "nobody")]
        {
            assert!(entries(text).err().unwrap().contains(cause), "{text}");
        }
        assert!(entries("name,email\nOne, Test,one@example.org").unwrap()[0].overlong);
        assert_eq!(entries("a@example.org\n\nb@example.org\n").unwrap()[1].line, 3);
        assert_eq!(entries("Vorname;Name;E-Mail\nTest;One;a@example.org").unwrap()[0].profile.name, "Test One");
        assert_eq!(
            entries("name,email,contact by\nA,a@example.org,Email\nname,email,contact by\nB,,mail").unwrap().len(),
            2
        );
        for (header, row) in [
            ("Name,Surname", "Test,Tester"),
            ("First name,Name", "Test,Tester"),
            ("Last name,Name", "Tester,Test Tester"),
        ] {
            assert_eq!(
                entries(&format!("{header},email\n{row},a@example.org")).unwrap()[0].profile.name,
                "Test Tester"
            );
        }
        assert!(entries(&"a@example.org\n".repeat(MAX_ROWS + 1)).is_err());
    }
}
