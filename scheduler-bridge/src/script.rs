//! Writes a request as a batch script. No value can end its own line or word, so none adds a directive or a command.

use crate::request::JobRequest;

pub const MAX_BYTES: usize = 1 << 20;

pub fn write(request: &JobRequest) -> String {
    let gres = match &request.gpu_type {
        Some(gpu_type) => format!("gpu:{gpu_type}:{}", request.gpus),
        None => format!("gpu:{}", request.gpus),
    };
    let directives = [
        ("job-name", Some(request.name.clone())),
        ("account", Some(request.account.clone())),
        ("gres", (request.gpus > 0).then_some(gres)),
        ("cpus-per-task", Some(request.cpus.to_string())),
        ("mem", request.memory.map(|memory| memory.to_string())),
        ("time", request.time_limit.map(|limit| limit.slurm())),
    ];
    let header: String = directives
        .iter()
        .filter_map(|(option, value)| Some(format!("#SBATCH --{option}={}\n", quote(value.as_ref()?, Reader::Sbatch))))
        .collect();
    let end = if request.body.ends_with('\n') { "" } else { "\n" };
    format!("#!/bin/bash\n{header}\n{}{end}", request.body)
}

/// Who will read a quoted value.
#[derive(Clone, Copy)]
pub enum Reader {
    Sbatch,
    Shell,
}

/// The one place where a value is made safe for a script.
pub fn quote(value: &str, reader: Reader) -> String {
    if !value.is_empty() && value.chars().all(|c| c.is_ascii_alphanumeric() || "_-.:/,+=".contains(c)) {
        return value.into();
    }
    match reader {
        // A directive cannot span lines. The rules refuse such values; a preview shows them with a space.
        Reader::Sbatch => {
            format!("\"{}\"", value.replace('\\', "\\\\").replace('"', "\\\"").replace(char::is_control, " "))
        }
        Reader::Shell => format!("'{}'", value.replace('\'', r"'\''")),
    }
}

/// The first line of `body` that sbatch would read as a directive, if the body stood under our header.
pub fn leading_directive(body: &str) -> Option<&str> {
    body.lines()
        .take_while(|line| line.trim().is_empty() || line.trim_start().starts_with('#'))
        .find(|line| ["#SBATCH", "#SLURM", "#PBS", "#BSUB"].iter().any(|prefix| line.starts_with(prefix)))
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;
    use crate::rules::tests::request;
    use crate::units::{MebiBytes, Minutes};

    fn awkward(random: &mut fastrand::Rng) -> String {
        let alphabet: Vec<char> = "a1 \t\n\r'\"\\$`#;&|()<>*?~!{}=-é\u{2028}".chars().collect();
        (0..random.usize(..12)).filter_map(|_| random.choice(&alphabet)).collect()
    }

    #[test]
    fn a_request_becomes_a_header_and_its_body() {
        let job = JobRequest {
            name: "run \"7\"".into(),
            gpu_type: Some("a100".into()),
            memory: Some(MebiBytes(2048)),
            time_limit: Some(Minutes(1530)),
            ..request()
        };
        let expected = "#!/bin/bash\n#SBATCH --job-name=\"run \\\"7\\\"\"\n#SBATCH --account=lab\n\
            #SBATCH --gres=gpu:a100:1\n#SBATCH --cpus-per-task=1\n#SBATCH --mem=2G\n#SBATCH --time=1-01:30:00\n\ntrue\n";
        assert_eq!(write(&job), expected);
    }

    #[test]
    fn no_name_adds_a_line() {
        let mut random = fastrand::Rng::with_seed(3);
        let lines = write(&request()).lines().count();
        for _ in 0..2000 {
            let job = JobRequest { name: awkward(&mut random), account: awkward(&mut random), ..request() };
            assert_eq!(write(&job).lines().count(), lines, "{job:?}");
        }
    }

    #[test]
    fn bash_reads_back_every_quoted_word() {
        let mut random = fastrand::Rng::with_seed(4);
        let words: Vec<_> = (0..2000).map(|_| awkward(&mut random)).collect();
        let quoted: Vec<_> = words.iter().map(|word| quote(word, Reader::Shell)).collect();
        let output = Command::new("bash").arg("-c").arg(format!("printf '%s\\0' {}", quoted.join(" "))).output();
        let printed = String::from_utf8(output.unwrap().stdout).unwrap();
        assert_eq!(printed.split_terminator('\0').collect::<Vec<_>>(), words);
    }
}
