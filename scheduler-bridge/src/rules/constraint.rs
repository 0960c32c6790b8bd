//! `--constraint`: features joined by `&` or `|`, read from left to right, with one level of parentheses.

/// The features that it names, each without a count such as `*2`.
pub fn features(constraint: &str) -> impl Iterator<Item = &str> {
    constraint
        .split(['&', '|', ',', '(', ')', '[', ']'])
        .filter(|name| !name.is_empty())
        .map(|name| name.split('*').next().unwrap_or(name))
}

pub fn is_well_formed(constraint: &str) -> bool {
    let nested = |open, close| {
        let depth = constraint.chars().try_fold(0, |depth, c| {
            Some(depth + i32::from(c == open) - i32::from(c == close)).filter(|depth| (0..=1).contains(depth))
        });
        depth == Some(0)
    };
    let operands = constraint.split(['&', '|', ',']).all(|operand| features(operand).count() == 1);
    nested('(', ')') && nested('[', ']') && operands && !constraint.contains(char::is_whitespace)
}

/// Whether a node with these features can be one of the job's. With counts, as in `[a*1&b*2]`, the nodes may differ.
pub fn allows(constraint: &str, has: &[String]) -> bool {
    let counted = constraint.contains('*');
    let (mut value, mut either, mut outer) = (true, false, None);
    let join = |left: bool, either: bool, right: bool| if either { left || right } else { left && right };
    for piece in constraint.split_inclusive(['&', '|', ',', '(', ')']) {
        if let Some(name) = features(piece).next() {
            value = join(value, either, has.iter().any(|feature| feature == name));
        }
        match piece.chars().last() {
            Some('(') => (outer, value, either) = (Some((value, either)), true, false),
            Some(')') => value = outer.take().map_or(value, |(left, either)| join(left, either, value)),
            joint => either = joint == Some('|') || counted,
        }
    }
    value
}
