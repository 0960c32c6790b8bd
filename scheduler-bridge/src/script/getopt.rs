//! Turns words into settings, as getopt does for sbatch. Where sbatch would stop at the first mistake,
//! this notes it with what was probably meant, and goes on.

use std::ops::Range;

use super::guess;
use super::words::Word;
use crate::problem::brief;
use crate::request::options::{self, Takes};
use crate::request::{JobRequest, Setting};

pub struct Item {
    pub span: Range<usize>,
    /// What it means or, if it is refused, what it probably should.
    pub setting: Option<Setting>,
    pub remark: Option<Remark>,
    /// The option that it names, if that much is clear.
    option: Option<&'static str>,
}

/// sbatch reads these only when it has seen all options, so a wrong value is harmless if a later one replaces it.
const READ_LATE: [&str; 7] =
    ["array", "dependency", "gpus", "gpus-per-node", "gpus-per-socket", "gpus-per-task", "gres"];

pub struct Remark {
    /// Otherwise sbatch takes it, but hardly as it was meant.
    pub refused: bool,
    pub cause: String,
    /// The text to write in its place, or nothing to remove it.
    pub instead: Option<String>,
}

pub(super) fn fault_of(setting: &Setting) -> Option<String> {
    JobRequest::default().set(setting.clone()).err()
}

fn refused(span: Range<usize>, cause: String, meant: Option<Setting>) -> Item {
    let instead = meant.as_ref().map(Setting::written);
    Item { option: None, span, setting: meant, remark: Some(Remark { refused: true, cause, instead }) }
}

fn doubt(span: Range<usize>, cause: String, instead: Option<String>) -> Item {
    Item { option: None, span, setting: None, remark: Some(Remark { refused: false, cause, instead }) }
}

/// The words that follow the first on its line, up to the next option.
fn trailing(words: &[Word]) -> &[Word] {
    let count = words[1..].iter().take_while(|word| word.line == words[0].line && !word.text.starts_with('-')).count();
    &words[1..=count]
}

fn joined(words: &[Word]) -> String {
    words.iter().map(|word| word.text.as_str()).collect::<Vec<_>>().join(" ")
}

fn span_of(words: &[Word]) -> Range<usize> {
    words[0].span.start..words[words.len() - 1].span.end
}

pub fn read(mut words: &[Word]) -> Vec<Item> {
    let mut items = Vec::new();
    while let Some(word) = words.first() {
        let used = match word.text.strip_prefix('-').filter(|rest| !rest.is_empty()) {
            Some("-") if words.len() == 1 => 1,
            Some(rest) if rest.starts_with('-') => long(words, &mut items),
            Some(_) => short(words, &mut items),
            None => unknown(words, "it is not an option", &mut items),
        };
        words = &words[used..];
    }
    items
}

/// Each of these reads from the first word on, and returns how many words it took.
fn long(words: &[Word], items: &mut Vec<Item>) -> usize {
    let text = &words[0].text[2..];
    let (name, value) = text.split_once('=').map_or((text, None), |(name, value)| (name, Some(value)));
    match options::long(name) {
        Ok(option) => known(words, option, value, items),
        Err(_) if text.is_empty() => unknown(words, "it stands alone", items),
        Err(why) => unknown(words, &why, items),
    }
}

fn short(words: &[Word], items: &mut Vec<Item>) -> usize {
    let (text, before) = (&words[0].text[1..], items.len());
    let mut used = 1;
    for (at, letter) in text.char_indices() {
        let value = Some(&text[at + letter.len_utf8()..]).filter(|value| !value.is_empty());
        match options::short(letter) {
            Some(option @ (_, Takes::Nothing)) if value.is_some() => {
                known(&words[..1], option, None, items);
            }
            Some(option) => {
                used = known(words, option, value, items);
                break;
            }
            None => {
                items.truncate(before);
                return unknown(words, &format!("sbatch has no option -{letter}"), items);
            }
        }
    }
    // `-time=30` is `-t` with the value `ime=30`.
    let name = text.split('=').next().unwrap_or_default();
    if options::exact(name).is_some() {
        let (accepted, span) = (items[before..].iter().all(|item| item.remark.is_none()), words[0].span.clone());
        let cause = "a long option needs two dashes";
        if !accepted {
            items.truncate(before);
            return unknown(words, cause, items);
        }
        let cause = format!("sbatch reads “-{}” as the short option -{}: {cause}.", brief(text), &text[..1]);
        let instead = guess::option(&words[0].text).map(|meant| meant.written());
        if instead.is_some() {
            items.push(doubt(span, cause, instead));
        }
    }
    used
}

fn unknown(words: &[Word], why: &str, items: &mut Vec<Item>) -> usize {
    let words = &words[..=trailing(words).len()];
    let text = joined(words);
    let mut item = refused(span_of(words), format!("sbatch refuses “{}”: {why}.", brief(&text)), guess::option(&text));
    if let Some(remark) = item.remark.as_mut().filter(|remark| remark.instead.is_none() && !text.starts_with('-')) {
        remark.instead = Some(format!("# {text}"));
    }
    items.push(item);
    words.len()
}

fn known(
    words: &[Word],
    (option, takes): (&'static str, Takes),
    attached: Option<&str>,
    items: &mut Vec<Item>,
) -> usize {
    let setting = |value: Option<&str>| Setting { option, value: value.map(String::from) };
    let next = words.get(1).filter(|_| takes == Takes::Value && attached.is_none());
    // A following option is taken as the value if it can be one. If not, the true mistake is that the value is missing.
    let next = next.filter(|next| !next.text.starts_with("--") || fault_of(&setting(Some(&next.text))).is_none());
    let given = setting(attached.or(next.map(|next| next.text.as_str())));
    let own = &words[..=usize::from(next.is_some())];
    let stray = trailing(&words[own.len() - 1..]);
    let all = &words[..own.len() + stray.len()];
    let value = given.value.as_deref();
    let whole_value = format!("{} {}", value.unwrap_or_default(), joined(stray));
    let mended = || guess::value(option, &whole_value).filter(|_| takes != Takes::Nothing);
    let item = match (takes, value, fault_of(&given)) {
        (Takes::Value, None, _) => refused(span_of(own), format!("--{option} needs a value."), None),
        (Takes::Nothing, Some(_), _) => {
            refused(span_of(own), format!("--{option} takes no value."), Some(setting(None)))
        }
        _ if !stray.is_empty() && !stray[0].text.starts_with('(') && mended().is_some() => {
            let cause = format!("sbatch refuses “{}”: a space ends an option's value.", brief(&joined(all)));
            items.push(refused(span_of(all), cause, mended()));
            return all.len();
        }
        (_, value, Some(why)) => {
            let why = if value.is_some_and(|value| value.contains('$')) {
                "variables are not expanded in directives".into()
            } else {
                why
            };
            refused(
                span_of(own),
                format!("sbatch refuses “{}”: {why}.", brief(&joined(own))),
                value.and_then(|value| guess::value(option, value)),
            )
        }
        _ => {
            let swallowed = next.filter(|next| next.text.starts_with("--"));
            let cause = swallowed
                .map(|next| format!("--{option} has no value, so sbatch takes “{}” for it.", brief(&next.text)));
            items.extend(cause.map(|cause| doubt(words[0].span.clone(), cause, None)));
            Item { option: None, span: span_of(own), setting: Some(given.clone()), remark: None }
        }
    };
    if value.is_some() && READ_LATE.contains(&option) {
        for earlier in items
            .iter_mut()
            .filter(|earlier| earlier.option == Some(option))
            .filter_map(|earlier| earlier.remark.as_mut())
        {
            *earlier = Remark {
                refused: false,
                cause: format!("This --{option} is not valid, but a later one replaces it."),
                instead: None,
            };
        }
    }
    items.push(Item { option: value.map(|_| option), ..item });
    own.len()
}
