use super::*;

fn values(pairs: &[(&str, &str)]) -> Values {
    pairs.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect()
}

fn start(site: &Site, script: &str) -> Draft {
    Draft::new(site, script, &Values::new(), &Values::new(), None)
}

impl Draft {
    /// As the form does: every field is sent, with these changed.
    fn typing(&self, site: &Site, changes: &[(&str, &str)]) -> Self {
        let mut typed = self.values.clone();
        typed.extend(values(changes));
        let script = typed.remove("script").unwrap_or_else(|| self.script.text().into());
        Self::new(site, &script, &typed, &self.was, None)
    }
}

#[test]
fn edits_reach_the_other_side_and_hand_written_lines_survive() {
    let site = Site::load("proxima").unwrap();
    let pasted = "#!/bin/bash -l\n# mine\n#SBATCH -G a2:1 --cpus-per-gpu 2 # why\n#SBATCH \
        --hint=nomultithread\n\n# set up\nrun\n";
    let draft = start(&site, pasted);
    assert_eq!(
        ["gpu_type", "gpus", "cpus", "command"].map(|field| get(&draft.values, field)),
        ["a2", "1", "2", "# set up\nrun"]
    );
    assert_eq!(draft.typing(&site, &[]).script.text(), pasted);

    let draft = draft.typing(
        &site,
        &[("gpu_type", "a100"), ("cpus", "4"), ("time_limit", "90m"), ("command", "# set up\nrun --fast\n")],
    );
    let expected = pasted
        .replace("-G a2:1 --cpus-per-gpu 2", "--gpus=a100:1 --cpus-per-gpu=4")
        .replace("thread\n", "thread\n#SBATCH --time=01:30:00\n")
        .replace("run", "run --fast");
    assert_eq!((draft.script.text(), get(&draft.values, "time_limit")), (expected.as_str(), "90m"));
    let draft = draft.typing(&site, &[("script", &expected.replace("01:30:00", "2-0").replace("--fast", "--slow"))]);
    assert_eq!(["time_limit", "command"].map(|field| get(&draft.values, field)), ["2 d", "# set up\nrun --slow"]);
}

#[test]
fn a_contradiction_is_shown_until_it_is_settled() {
    let site = Site::load("lingen").unwrap();
    for (side, text) in [("script", "#!/bin/bash\n#SBATCH -t 30\n\nrun\n"), ("command", "#SBATCH -t 30\nrun")] {
        let draft =
            start(&site, "#SBATCH -t 10\nrun").typing(&site, &[(side, text), ("time_limit", "20m")]).typing(&site, &[]);
        let [problem] = &draft.problems[..] else { panic!("{:?}", draft.problems) };
        for (fix, expected) in problem.fixes.iter().zip(["20m", "30 min"]) {
            let settled = Draft::new(&site, draft.script.text(), &draft.values, &draft.was, Some(&fix.edits));
            assert_eq!(
                (get(&settled.values, "time_limit"), settled.script.body(), settled.problems.len()),
                (expected, "run\n", 0)
            );
        }
    }
}

#[test]
fn a_gpu_types_template_follows_the_type_until_the_user_chooses_otherwise() {
    let site = Site::load("graham").unwrap();
    let draft = start(&site, "").typing(&site, &[("gpu_type", "v100"), ("gpus", "2"), ("command", "train")]);
    let expected = "#!/bin/bash\n#SBATCH --gres=gpu:v100:2\n#SBATCH --cpus-per-task=6\n#SBATCH --mem=24G\n\nmodule \
        load arch/avx512 StdEnv/2018.3\ntrain\n";
    assert_eq!((draft.script.text(), get(&draft.values, "command")), (expected, "train"));
    let draft = draft.typing(&site, &[("memory", "5G")]).typing(&site, &[("gpu_type", "t4")]);
    assert_eq!(
        draft.script.text(),
        "#!/bin/bash\n#SBATCH --gres=gpu:t4:2\n#SBATCH --cpus-per-task=8\n#SBATCH --mem=5G\n\ntrain\n"
    );
}

#[test]
fn a_preset_owns_only_its_own_lines() {
    let site = Site::load("lingen").unwrap();
    let draft = start(&site, "echo mine")
        .typing(&site, &[("preset", "sweep"), ("sweep.values", "a 'b c'"), ("sweep.command", "run")]);
    assert_eq!(
        (draft.script.request.text("array"), draft.script.body().lines().nth(1)),
        (Some("0-1"), Some("values=(a 'b c')"))
    );
    let draft = draft.typing(&site, &[("script", &format!("{}echo after\n", draft.script.text()))]);
    let draft = draft.typing(&site, &[("preset", "python"), ("python.file", "t.py")]);
    assert_eq!(draft.script.text(), "#!/bin/bash\n\necho mine\npython3 \"$HOME\"/t.py\necho after\n");
    assert_eq!(draft.typing(&site, &[("preset", "command")]).script.body(), "echo mine\necho after\n");
    let taken_over = draft.typing(&site, &[("script", &draft.script.text().replace("python3", "python3 -O"))]);
    assert_eq!((get(&taken_over.values, "preset"), taken_over.script.body().contains("-O")), ("command", true));
}

#[test]
fn no_fields_text_adds_a_directive_or_a_command() {
    let (site, mut random) = (Site::load("lille").unwrap(), fastrand::Rng::with_seed(10));
    let pieces = [
        "a",
        "1",
        " ",
        "\n",
        "\r",
        "'",
        "\"",
        "\\",
        "#",
        ",gpu:8",
        ";",
        "\n#SBATCH --hold\n",
        "\n#PBS -h\n",
        " --hold",
        "$(hack)",
        "`hack`",
        "; hack",
        "\nhack\n",
        "{{file}}",
    ];
    let mut programs = String::from(
        "hack() { echo hacked; }; sleep() { exit; }; for name in exec source conda python python3 torchrun nvcc gpuport jupyter; do eval \
            \"$name() { :; }\"; done\n",
    );
    for _ in 0..1500 {
        let preset = random.choice(site.presets().filter(|preset| preset.id != COMMAND).collect::<Vec<_>>()).unwrap();
        let own =
            preset.fields.iter().filter(|field| field.kind != crate::site::Kind::Code).map(|field| preset.key(field));
        let mut text = || (0..random.usize(1..4)).filter_map(|_| random.choice(pieces)).collect::<String>();
        let mut typed: Values = FIELDS.map(String::from).into_iter().chain(own).map(|field| (field, text())).collect();
        typed.insert("preset".into(), preset.id.clone());
        let draft = Draft::new(&site, "", &typed, &Values::new(), None);
        let request = &draft.script.request;
        let allowed = |option: &str| {
            FIELDS.iter().any(|field| fields::option(field, request) == option)
                || preset.options().any(|own| own == option)
        };
        assert!(
            request.settings().iter().all(|setting| allowed(setting.option)) && request.gpus.len() <= 1,
            "{typed:?}\n{}",
            draft.script.text()
        );
        assert_eq!((&draft.script.mistakes, get(&draft.values, "preset")), (&vec![], preset.id.as_str()), "{typed:?}");
        programs += &draft.script.text().replace("|| exit", "");
    }
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("all.sh"), programs + "hack").unwrap();
    let mut bash = std::process::Command::new("bash");
    let output = bash
        .arg("all.sh")
        .current_dir(folder.path())
        .envs(["HOME", "TMPDIR"].map(|name| (name, folder.path())))
        .output()
        .unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stdout), "hacked\n", "only the last line may call it");
}

#[test]
fn a_script_pasted_as_the_commands_replaces_the_forms_own_ways_of_asking() {
    let site = Site::load("graham").unwrap();
    let pasted =
        "#!/bin/bash\n#SBATCH --gpus=v100:1\n#SBATCH --mem-per-cpu=4G\nmodule load arch/avx512 StdEnv/2018.3\nls";
    let draft = start(&site, "").typing(&site, &[("gpu_type", "v100")]).typing(&site, &[("command", pasted)]);
    let expected = pasted.replace("bash\n", "bash\n#SBATCH --cpus-per-task=3\n").replace("4G\n", "4G\n\n") + "\n";
    assert_eq!(draft.script.text(), expected);
}

#[test]
fn a_preset_with_no_gpu_keeps_one_where_every_partition_needs_it() {
    for (site, gpus) in [("graham", "0"), ("lille", "1")] {
        let site = Site::load(site).unwrap();
        let chosen = start(&site, "#!/bin/bash\n#SBATCH --gpus=1\n").typing(&site, &[("preset", "venv")]);
        assert_eq!(get(&chosen.values, "gpus"), gpus);
        assert_eq!(get(&chosen.typing(&site, &[("preset", COMMAND)]).values, "gpus"), "1");
    }
}
