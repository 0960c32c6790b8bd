//! Scripts that suit a site, for its help page.

use super::Site;
use crate::draft::{Draft, Values};
use crate::units::Minutes;

const MOST_TYPES: usize = 3;

impl Site {
    /// Each with its title. They are what the job form makes, so they have the site's modules and usual sizes.
    /// They run as they are, with no file of the user's.
    pub fn examples(&self) -> Vec<(String, String)> {
        let open =
            |name: &&String| self.nodes.iter().any(|group| group.gpus.contains_key(*name) && !group.by_name_only);
        let mut types = Vec::from_iter(self.gpus.keys().filter(open));
        types.sort_by_key(|name| self.default_gpu_type.as_ref() != Some(name));
        let example = |title: String, gpu_type: &String, start: &str, command: &str| {
            let time = self.gpus[gpu_type].max_time.unwrap_or(Minutes(60)).min(self.limits.default_time);
            let fields = [
                ("gpu_type", gpu_type.clone()),
                ("gpus", "1".into()),
                ("time_limit", time.to_string()),
                ("command", command.into()),
            ];
            let typed = Values::from_iter(fields.map(|(field, value)| (field.into(), value)));
            (title, Draft::new(self, start, &typed, &Values::new(), None).script.text().into())
        };
        let each = types
            .iter()
            .take(MOST_TYPES)
            .map(|name| example(format!("One {name} GPU"), name, "", "gpuport kernel matmul --seconds 2"));
        let array = format!("#!/bin/bash\n#SBATCH --array=0-{}\n", self.limits.max_array_index.min(3));
        let array = types.first().map(|name| {
            example(
                "An array of tasks".into(),
                name,
                &array,
                "echo Task $SLURM_ARRAY_TASK_ID has GPU $CUDA_VISIBLE_DEVICES",
            )
        });
        each.chain(array).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rules::{Court, Standing};
    use crate::script::Script;

    #[test]
    fn each_sites_examples_are_accepted_by_it() {
        for site in ["lille", "graham", "proxima", "lingen"].map(|name| Site::load(name).unwrap()) {
            assert!(site.examples().len() > 1);
            for (title, script) in site.examples() {
                let problems = Court::of(&site, &Standing::default(), 0).judge(&Script::read(&script, &site)).problems;
                assert!(problems.is_empty(), "{title}: {problems:?}\n{script}");
                let parts = match title.starts_with("One") {
                    true => ["#SBATCH --time=", "\ngpuport kernel matmul --seconds 2"],
                    false => ["#SBATCH --array=0-", "\necho Task $SLURM_ARRAY_TASK_ID"],
                };
                assert!(parts.iter().all(|part| script.contains(part)), "{title}:\n{script}");
            }
        }
    }
}
