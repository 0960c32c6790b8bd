use super::*;

fn solved(a: &str, b: &str) -> Result<Vec<String>> {
    let entries = |text: &str| Vec::from_iter(text.split(' ').map(|entry| fraction(entry).unwrap()));
    let (a, b) = (entries(a), entries(b));
    let system = System::of(Array { shape: vec![b.len(); 2], values: a }, &Array { shape: vec![b.len()], values: b });
    Ok(system.solve(None, 1)?[0].texts())
}

#[test]
fn known_systems_come_out_in_lowest_terms() {
    assert_eq!(solved("1 1/2 1/3 1/2 1/3 1/4 1/3 1/4 1/5", "1 0 0").unwrap(), ["9", "-36", "30"]);
    assert_eq!(solved("0 4 0 6 0 0 0 0 -0.1", "2 -4 0").unwrap(), ["-2/3", "1/2", "0"]);
    assert_eq!(solved("-2147483648", "1.5e30").unwrap(), ["-2793967723846435546875/4"]);
    assert_eq!(solved("1 2 3 4 5 6 7 8 9", "1 1 1").unwrap_err().to_string(), "A is singular");
    ["1/0", "1e99999", "1.-5", "1/2/3", "", "0x10"]
        .into_iter()
        .for_each(|text| assert_eq!(fraction(text), None, "{text}"));
}

#[test]
fn random_systems_are_solved_as_fractions_add_up() {
    for seed in 0..60 {
        let system = random(1 + seed % 13, [3, 31, 32, 33, 64, 300][seed % 6], seed as u64);
        let Ok(solutions) = system.solve(None, seed as u64) else {
            assert!(seed % 6 == 0, "only small entries are singular by chance");
            continue;
        };
        for (solution, side) in solutions.iter().zip(&system.sides) {
            let x = Vec::from_iter(
                solution.texts().iter().map(|text| fraction(text).filter(|read| read.to_string() == *text).unwrap()),
            );
            let found = system
                .a
                .chunks(system.size)
                .map(|row| row.iter().zip(&x).fold(RBig::ZERO, |sum, (entry, x)| sum + x * entry));
            assert!(found.eq(side.iter().cloned().map(RBig::from)), "{seed}");
        }
    }
}
