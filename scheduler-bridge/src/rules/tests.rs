use super::*;

const RICH: Standing = Standing { active_jobs: 0, left: Some(GpuSeconds::from_hours(1_000_000)) };

pub fn request() -> JobRequest {
    JobRequest {
        name: "job".into(),
        account: "lab".into(),
        gpu_type: None,
        gpus: 1,
        cpus: 1,
        memory: None,
        time_limit: None,
        body: "true".into(),
    }
}

fn verdict(request: &JobRequest, standing: Standing) -> Verdict {
    judge(&Site::load("example").unwrap(), request, standing)
}

fn fields(request: &JobRequest, standing: Standing) -> Vec<String> {
    verdict(request, standing).problems.into_iter().map(|problem| problem.field).collect()
}

#[test]
fn defaults_are_filled_and_an_untyped_request_holds_at_the_dearest_price() {
    let Verdict { needs, problems } = verdict(&JobRequest { gpus: 2, cpus: 3, ..request() }, RICH);
    assert_eq!(problems, []);
    assert_eq!((needs.memory, needs.time_limit), (MebiBytes(3 * 4096), Minutes(60)));
    assert_eq!(needs.hold(), GpuSeconds::from_hours(2));
    let cheap = verdict(&JobRequest { gpu_type: Some("l40s".into()), ..request() }, RICH);
    assert_eq!(cheap.needs.hold(), GpuSeconds(2160));
}

#[test]
fn only_types_on_a_node_that_fits_are_candidates() {
    let needs = verdict(&JobRequest { cpus: 49, ..request() }, RICH).needs;
    assert_eq!(needs.gpu_types.keys().collect::<Vec<_>>(), ["a100"]);
}

#[test]
fn every_problem_is_reported_at_once() {
    let job = JobRequest {
        name: "a\nb".into(),
        gpus: 9,
        cpus: 129,
        memory: Some(MebiBytes(i64::MAX)),
        time_limit: Some(Minutes(i64::MAX)),
        body: "# note\n#SBATCH --gres=gpu:8\ntrue".into(),
        ..request()
    };
    let expected = ["gpus", "cpus", "memory", "time_limit", "project", "name", "command", ""];
    assert_eq!(fields(&job, Standing { active_jobs: 1000, left: None }), expected);
}

#[test]
fn limits_are_those_of_the_nodes_with_the_chosen_type() {
    let job = JobRequest { gpu_type: Some("l40s".into()), cpus: 49, ..request() };
    assert_eq!(verdict(&job, RICH).problems, [Problem::new("cpus", "This job can have 1 to 48 CPUs, not 49.")]);
    let job = JobRequest { gpu_type: Some("h100".into()), ..request() };
    assert!(verdict(&job, RICH).problems[0].message.ends_with("a100, l40s."));
}

#[test]
fn a_directive_below_the_first_command_is_only_a_comment() {
    let job = JobRequest { body: "cat > next.sh <<END\n#SBATCH --time=5\nEND".into(), ..request() };
    assert_eq!(verdict(&job, RICH).problems, []);
}

#[test]
fn the_time_limit_offered_to_a_poor_project_is_the_longest_that_passes() {
    let mut random = fastrand::Rng::with_seed(5);
    for _ in 0..300 {
        let standing = Standing { active_jobs: 0, left: Some(GpuSeconds(random.i64(300..100_000))) };
        let gpus = random.u32(1..5);
        let job = |limit| JobRequest { gpu_type: Some("l40s".into()), gpus, time_limit: Some(limit), ..request() };
        let message = verdict(&job(Minutes(4320)), standing).problems.remove(0).message;
        let offered = message.split_once("limit to ").unwrap().1.split_once(',').unwrap().0;
        let offered: Minutes = offered.parse().unwrap();
        assert_eq!(verdict(&job(offered), standing).problems, []);
        assert!(verdict(&job(Minutes(offered.0 + 1)), RICH).needs.hold() >= standing.left.unwrap(), "{message}");
    }
}
