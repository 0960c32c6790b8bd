//! Slurm's lists of nodes, such as `gra[1-3,10],login`.

/// The names in order. Nothing if the list is malformed or has more than `most` of them.
pub fn expand(list: &str, most: usize) -> Option<Vec<String>> {
    let (mut names, mut depth) = (Vec::new(), 0);
    let is_divider = |c: char| {
        depth += i32::from(c == '[') - i32::from(c == ']');
        depth == 0 && (c == ',' || c == ' ')
    };
    for pattern in list.split(is_divider).filter(|pattern| !pattern.is_empty()) {
        names.extend(expand_one(pattern, most.checked_sub(names.len())?)?);
    }
    (names.len() <= most).then_some(names)
}

fn expand_one(pattern: &str, most: usize) -> Option<Vec<String>> {
    let (mut names, mut rest) = (vec![String::new()], pattern);
    while let Some((prefix, after)) = rest.split_once('[') {
        let (ranges, tail) = after.split_once(']')?;
        let mut numbers = Vec::new();
        for range in ranges.split(',') {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            let (width, span) = (first.len(), first.parse::<u32>().ok()?..=last.parse::<u32>().ok()?);
            if span.is_empty() || (numbers.len() + (span.end() - span.start()) as usize + 1) * names.len() > most {
                return None;
            }
            numbers.extend(span.map(|number| format!("{number:0width$}")));
        }
        names =
            names.iter().flat_map(|name| numbers.iter().map(move |number| format!("{name}{prefix}{number}"))).collect();
        rest = tail;
    }
    (!rest.contains(']')).then(|| names.into_iter().map(|name| name + rest).collect())
}

/// A short list that expands to these names.
pub fn compress<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    let mut families = std::collections::BTreeMap::<_, Vec<u32>>::new();
    for name in names {
        let prefix = name.trim_end_matches(|c: char| c.is_ascii_digit());
        match name[prefix.len()..].parse() {
            Ok(number) => families.entry((prefix, name.len() - prefix.len())).or_default().push(number),
            Err(_) => drop(families.entry((name, 0)).or_default()),
        }
    }
    let family = |((prefix, width), mut numbers): ((&str, usize), Vec<u32>)| {
        numbers.sort_unstable();
        let range = |run: &[u32]| match run {
            [first, .., last] => format!("{first:0width$}-{last:0width$}"),
            _ => format!("{:0width$}", run[0]),
        };
        let ranges = numbers.chunk_by(|one, next| next - one == 1).map(range).collect::<Vec<_>>().join(",");
        if numbers.len() > 1 { format!("{prefix}[{ranges}]") } else { format!("{prefix}{ranges}") }
    };
    families.into_iter().map(family).collect::<Vec<_>>().join(",")
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::{compress, expand};

    #[test]
    fn a_compressed_list_expands_to_the_same_names() {
        assert_eq!(compress(["n09", "login", "n10", "n12", "r1n1"]), "login,n[09-10,12],r1n1");
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..200 {
            let mut name = || {
                let (prefix, width) = (random.choice(["a", "r1n", "b-"]).unwrap(), random.usize(1..4));
                format!("{prefix}{:0width$}{}", random.u32(0..15), random.choice(["", "", "x"]).unwrap())
            };
            let names: BTreeSet<_> = (0..30).map(|_| name()).collect();
            assert_eq!(BTreeSet::from_iter(expand(&compress(names.iter().map(String::as_str)), 30).unwrap()), names);
        }
    }

    #[test]
    fn lists_expand_as_slurms_do_and_a_huge_one_is_refused_unexpanded() {
        assert_eq!(
            expand("a[08-10,3],b r[1-2]n[1-2]x", 9).unwrap().join(" "),
            "a08 a09 a10 a3 b r1n1x r1n2x r2n1x r2n2x"
        );
        for list in ["a[1-10]", "a[1-4000000000]", "a[3-1]", "a[1", "a1]", "a[]", "a[x]", "a[1-3][1-4]"] {
            assert_eq!(expand(list, 9), None, "{list}");
        }
    }
}
