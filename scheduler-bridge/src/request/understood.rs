//! A request as `gpuport check --json` shows it. A key is there only if the script sets it.

use chrono::DateTime;
use chrono_tz::Tz;
use serde_json::{Map, Value, json};

use super::{JobRequest, Moment, NodeRange};
use crate::units::Minutes;

const TEXTS: [(&str, &str); 16] = [
    ("job-name", "job_name"),
    ("partition", "partition"),
    ("account", "account"),
    ("qos", "qos"),
    ("comment", "comment"),
    ("nodelist", "nodelist"),
    ("exclude", "exclude"),
    ("constraint", "constraint"),
    ("mail-user", "mail_user"),
    ("output", "output"),
    ("error", "error_output"),
    ("chdir", "chdir"),
    ("export", "export"),
    ("container-image", "container_image"),
    ("container-name", "container_name"),
    ("container-save", "container_save"),
];

const COUNTS: [(&str, &str); 5] = [
    ("ntasks", "tasks"),
    ("ntasks-per-node", "tasks_per_node"),
    ("ntasks-per-gpu", "tasks_per_gpu"),
    ("cpus-per-task", "cpus_per_task"),
    ("cpus-per-gpu", "cpus_per_gpu"),
];

impl JobRequest {
    /// sbatch lowers the node count to the number of tasks.
    pub fn node_range(&self) -> Option<NodeRange> {
        let tasks = self.count("ntasks").unwrap_or(i64::MAX);
        self.nodes.map(|nodes| NodeRange { min: nodes.min.min(tasks), max: nodes.max.min(tasks) })
    }

    pub fn understood(&self, now: i64, zone: Tz) -> Map<String, Value> {
        let minutes = |limit: Minutes| if limit == Minutes::UNLIMITED { json!("unlimited") } else { json!(limit) };
        let mut gpus = self.gpus.clone();
        gpus.sort_by_key(|gpus| {
            ["gpus", "gpus-per-node", "gres", "gpus-per-socket", "gpus-per-task"]
                .iter()
                .position(|option| *option == gpus.option)
        });
        let shared =
            self.text("exclusive").map(str::to_lowercase).filter(|with| ["user", "mcs"].contains(&with.as_str()));
        let begin = self.begin.map(|moment| match moment {
            Moment::After(seconds) => ("begin_after_seconds", json!(seconds)),
            _ => ("begin_at", json!(DateTime::from_timestamp(moment.at(now, zone), 0).map(|at| at.naive_utc()))),
        });
        let read = [
            ("time_limit_minutes", self.time_limit.map(minutes)),
            ("time_min_minutes", self.time_min.map(minutes)),
            ("nodes", self.node_range().map(|nodes| json!(nodes))),
            ("memory", self.memory.map(|memory| json!(memory))),
            ("gpus", (!gpus.is_empty()).then(|| json!(gpus))),
            ("array", self.array.as_ref().map(|array| json!({ "task_ids": array.indexes(), "limit": array.limit }))),
            (
                "dependency",
                self.dependency.as_ref().map(ToString::to_string).filter(|text| !text.is_empty()).map(Value::from),
            ),
            ("mail_types", (!self.mail_types.is_empty()).then(|| json!(self.mail_types))),
            ("signal", self.signal.as_ref().map(|signal| json!(signal))),
            ("exclusive", shared.map(Value::from).or(self.is_exclusive().then_some(json!(true)))),
            (
                "nice",
                self.has("nice").then(|| json!(self.text("nice").map_or(100, |_| self.count("nice").unwrap_or(0)))),
            ),
            ("requeue", self.requeue().map(Value::from)),
            ("open_mode", self.text("open-mode").map(|_| json!(if self.appends() { "append" } else { "truncate" }))),
            ("container_remap_root", self.has("container-remap-root").then_some(json!(true))),
            ("container_writable", self.has("container-writable").then_some(json!(true))),
        ];
        let texts = TEXTS.iter().map(|(option, key)| (*key, self.text(option).map(Value::from)));
        let counts = COUNTS.iter().map(|(option, key)| (*key, self.count(option).map(Value::from)));
        let all = texts.chain(counts).chain(read).filter_map(|(key, value)| Some((key, value?))).chain(begin);
        all.map(|(key, value)| (key.into(), value)).collect()
    }

    pub fn requeue(&self) -> Option<bool> {
        let last = self.settings.iter().rfind(|setting| ["requeue", "no-requeue"].contains(&setting.option))?;
        Some(last.option == "requeue")
    }

    pub fn appends(&self) -> bool {
        self.text("open-mode").is_some_and(|mode| mode.starts_with(['a', 'A']))
    }
}
