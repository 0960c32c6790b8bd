//! What holds for the whole API: its description, its tokens, and that it does what the pages do.

use reqwest::Method;
use serde_json::{Value, json};

use crate::support::{Api, PASSWORD, PYTHON, Portal, Setup, Shell, assert_has, day, output_of};

#[tokio::test]
async fn a_token_does_what_its_scopes_allow_until_it_expires() {
    let (portal, admin) = Portal::with_admin(Setup::default()).await;
    let with = |scopes| Api::new(&portal.url, portal.admin_says(&["token", "admin", "--scopes", scopes]));
    let (document, reader) = (with("read").get("/openapi.json").await, with("read,admin"));
    let without = ["read", "jobs", "files", "manage"].map(|scope| {
        (
            scope,
            with(
                Vec::from_iter(
                    ["read", "jobs", "files", "manage", "admin"].into_iter().filter(|other| *other != scope),
                )
                .join(",")
                .leak(),
            ),
        )
    });
    for (path, methods) in document["paths"].as_object().unwrap() {
        for (method, call) in methods.as_object().unwrap() {
            let described = |part: &Value| part["description"].as_str().is_some_and(|text| !text.is_empty());
            assert!(
                call["parameters"].as_array().unwrap().iter().all(described),
                "{method} {path} has a parameter with no meaning"
            );
            let Some((scope, api)) = without.iter().find(|(scope, _)| call["security"][0]["token"][0] == *scope) else {
                assert!(
                    ["/login", "/logout", "/account", "/openapi.json"].contains(&path.as_str()),
                    "{path} takes no scope"
                );
                continue;
            };
            let (status, refusal) = api.send(api.request(method.to_uppercase().parse().unwrap(), path)).await;
            assert_eq!(status, 403, "{method} {path}");
            assert_has(&refusal.to_string(), &format!("the scope “{scope}”"));
        }
    }
    assert_has(&reader.refusal("/commands/scancel", json!({ "arguments": ["1"] })).await, "the scope “jobs”");
    assert_has(&reader.refusal("/commands/scontrol", json!({ "arguments": ["hold", "1"] })).await, "the scope “jobs”");
    assert_has(&with("manage").refusal("/users", json!({})).await, "Only an admin");
    reader.get("/users").await;
    portal.sql("UPDATE api_tokens SET expires_at = unixepoch()").await;
    assert_eq!(reader.send(reader.request(Method::GET, "/users")).await.0, 401);
    assert_has(&admin.get("/account/keys").await.text(), "admin, read; expired");
    assert_has(&portal.visitor().get("/api").await.ok().text(), "PUT /files/{path} Stores a file");
}

#[tokio::test]
async fn login_stores_a_token_that_goes_to_no_job_and_no_other_portal() {
    let (portal, _) = Portal::with_admin(Setup::default()).await;
    let (shell, url) = (Shell::new(), &portal.url);
    shell.is_refused("squeue", "gpuport login");
    shell.is_refused(&format!("echo wrong | gpuport login {url} -u admin"), "password is wrong");
    assert_has(&shell.says(&format!("echo {PASSWORD} | gpuport login {url} -u admin")), "as admin, until");
    assert_eq!(shell.says("stat -c %a .config/gpuport/login.json; cp .config/gpuport/login.json kept"), "600");
    shell.is_refused(&format!("GPUPORT_URL={} squeue", url.replace("127.0.0.1", "localhost")), "gpuport login");
    let token = "export GPUPORT_TOKEN=$(grep -o 'gpuport_[0-9a-f]*' kept)";
    for leak in [
        "sbatch --export=GPUPORT_TOKEN --wrap true",
        "sbatch --wrap \"echo $GPUPORT_TOKEN\"",
        "srun echo $GPUPORT_TOKEN",
    ] {
        shell.is_refused(&format!("{token}; {leak}"), "would give your API token to the job");
    }
    let (_, printed, said) = shell.run(&format!(
        "{token}; gpuport logs -f $(sbatch --export=ALL --parsable --wrap 'pwd; env | grep -c gpuport_')"
    ));
    assert_eq!(printed, "/home/admin\n0\n");
    assert_has(&said, "starts in your home, /home/admin");
    assert_has(&shell.says("source <(gpuport completions bash); COMP_WORDS=(gpuport sbatch --gpus-per-t); COMP_CWORD=2; _gpuport gpuport --gpus-per-t sbatch; echo $COMPREPLY"), "--gpus-per-task");
    shell.is_refused(
        &format!("gpuport logout; test ! -e .config/gpuport/login.json; {token}; GPUPORT_URL={url} squeue"),
        "Log in first",
    );
}

#[tokio::test]
async fn an_idempotency_key_makes_one_job() {
    let (portal, _) = Portal::with_admin(Setup::default()).await;
    let api = portal.api("admin");
    let send = async |key, job: Value| {
        api.send(api.request(Method::POST, "/jobs").header("idempotency-key", key).json(&job)).await
    };
    let job = || json!({ "command": "true", "arguments": ["é\n\""] });
    let answers = futures_util::future::join_all((0..8).map(|_| send("a", job()))).await;
    assert!(answers.iter().all(|(status, job)| *status == 201 && job["id"] == 1), "{answers:?}");
    for other in [json!({ "command": "false", "arguments": job()["arguments"] }), json!({ "command": "true" })] {
        assert_has(&send("a", other).await.1.to_string(), "has made job 1, which is a different one");
    }
    assert_eq!(send("b", job()).await.1["id"], 2);
}

#[tokio::test]
async fn a_facility_can_be_run_through_it() {
    let (portal, _) = Portal::with_admin(Setup::default()).await;
    let api = portal.api("admin");
    let person = json!({ "username": "member", "name": "Test member", "email": "member@example.org", "affiliation": "Test lab" });
    assert_eq!(api.post("/users", person).await.0, 201);
    let project = json!({ "name": "vision", "title": "For a test", "lead": "member", "hours": 10, "until": day(30), "member_cap": 2 });
    assert_eq!(api.post("/projects", project).await.1["allocation"]["granted"], 36_000);
    api.decide("/projects/vision", "top-up", json!({ "extra": 0.5 })).await;
    let was = api.get("/projects/vision").await["allocation"].clone();
    let now = api.decide("/projects/vision/allocations", &was["id"].to_string(), json!({ "until": day(40) })).await["allocations"][0].clone();
    assert!(now["granted"] == 37_800 && now["member_cap"] == 7200 && now["ends_at"] != was["ends_at"], "{now}");
    let role = api.request(Method::PUT, "/projects/vision/members/admin").json(&json!({ "role": "manager" }));
    assert_eq!(role.send().await.unwrap().status(), 204);
    assert_eq!(api.get("/users/admin").await["projects"], json!({ "starter": "lead", "vision": "manager" }));
    let links = api
        .decide(
            "/projects/vision",
            "invitations",
            json!({ "emails": ["a@example.org", "b@example.org"], "role": "member" }),
        )
        .await;
    assert_eq!(
        (links[1]["email"].as_str(), api.get("/projects/vision/invitations").await.as_array().unwrap().len()),
        (Some("b@example.org"), 2)
    );
    let rows = api
        .decide(
            "/projects/vision",
            "class-list",
            json!({ "list": "name,email\nTest student,student@example.org", "apply": true }),
        )
        .await;
    assert_eq!(
        (&rows[0]["outcome"], api.get("/projects/vision/members").await["items"].as_array().unwrap().len()),
        (&json!({ "Ok": "new_account" }), 3)
    );
    let ends = api.decide("/users/member", "terms", json!({ "expires": day(9) })).await["expires_at"].clone();
    let promoted = api.decide("/users/member", "terms", json!({ "admin": true })).await;
    assert!(
        promoted["admin"] == true && promoted["expires_at"] == ends && ends.is_string(),
        "a key that is left out stays: {promoted}"
    );
    let own = api.decide("", "account", json!({ "timezone": "Asia/Tokyo", "muted": ["digest"] })).await;
    assert_eq!([&own["name"], &own["timezone"], &own["muted"][0]], ["Test admin", "Asia/Tokyo", "digest"]);
    let saved = api.decide("", "saved-jobs", json!({ "name": "kept", "job": { "command": "echo kept" } })).await;
    assert_has(api.get(&format!("/saved-jobs/{}", saved["id"])).await["script"].as_str().unwrap(), "echo kept");
    assert_has(&api.refusal("/account", json!({ "nmae": "x" })).await, "“nmae” is not among the keys");
    portal.admin_says(&["verify"]);
}

/// In a network namespace of its own, so that nothing which it invents is looked up or reached.
pub async fn schemathesis_finds_no_fault() {
    let _namespace = crate::network::enter_namespace().await;
    let (portal, admin) = Portal::with_admin(Setup::default()).await;
    portal.member(&admin, "member", "starter").await;
    let (api, member) = (portal.api("admin"), portal.api("member"));
    api.run("mkdir ~/d; echo text > ~/d/a.txt; tar cf ~/d/b.tar -C ~ d/a.txt; echo result > a.txt").await;
    api.batch("-a 0-2 --hold", "true").await;
    member.ask(json!({ "kind": "limit", "gpus": 4, "until": day(9) })).await;
    member.ask(json!({ "kind": "project", "name": "new", "title": "New", "hours": 5, "until": day(9) })).await;
    api.decide("", "saved-jobs", json!({ "name": "kept", "job": { "command": "true" } })).await;
    // Left to chance, it would name nothing that exists.
    let real = "[parameters]\n'path.job' = '1'\n'path.project' = 'starter'\n'path.username' = 'member'\n'path.request' = 1\n\
        'path.command' = 'sacct'\n'path.order' = 'hold'\n'path.card' = 0\n'path.allocation' = 1\n'path.saved' = 1\n'path.path' = 'home'";
    for (name, config) in [("real.toml", real), ("chance.toml", "")] {
        let (file, url) = (portal.folder.path().join(name), &portal.url);
        std::fs::write(&file, config).unwrap();
        let line = format!(
            "cd {}; {PYTHON}/bin/schemathesis --config-file {name} run {url}/api/v1/openapi.json -H 'Authorization: Bearer {}' \
             --checks not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance \
             --exclude-path-regex 'logout|tokens/' --phases fuzzing --seed ${{SEED:-1}} --max-examples ${{EXAMPLES:-8}} >&2",
            portal.folder.path().display(),
            api.token
        );
        output_of("bash", &["-c", &line]);
    }
    api.get("/account").await;
}
