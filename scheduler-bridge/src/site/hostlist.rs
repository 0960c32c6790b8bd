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

#[cfg(test)]
mod tests {
    use super::expand;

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
