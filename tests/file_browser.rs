//! A user's files, through the API, the pages and `gpuport cp`.

use reqwest::Method;
use serde_json::{Value, json};

use crate::support::{Api, Cluster, Portal, Setup, Shell, assert_has, assert_lacks, flaky, status_of, until};

async fn put(api: &Api, path: &str, body: impl Into<reqwest::Body>) -> (u16, Value) {
    api.send(api.request(Method::PUT, &format!("/files/{path}")).body(body)).await
}

async fn fetch(api: &Api, path: &str) -> (u16, String) {
    let reply = api.request(Method::GET, &format!("/files/{path}")).send().await.unwrap();
    (reply.status().as_u16(), reply.text().await.unwrap())
}

async fn names(api: &Api, folder: &str) -> Vec<String> {
    let items = api.get(&format!("/folders/{folder}")).await["items"].clone();
    items.as_array().unwrap().iter().map(|item| item["name"].as_str().unwrap().into()).collect()
}

#[tokio::test]
async fn an_upload_resumes_and_replaces_a_file_only_when_it_is_whole() {
    let (portal, _) = Portal::with_admin(Setup::with_site("executor = { home_quota = '1M' }")).await;
    let api = &portal.api("admin");
    assert_eq!(put(api, "home/d/a.txt", "good").await.1["file"]["bytes"], 4);
    let broken = futures_util::stream::iter([Ok("half"), Err(std::io::Error::other("cut"))]);
    assert!(
        api.request(Method::PUT, "/files/home/d/a.txt").body(reqwest::Body::wrap_stream(broken)).send().await.is_err()
    );
    assert_eq!(put(api, "home/d/a.txt?size=9", "short").await.0, 422);
    assert_has(&put(api, "home/d/a.txt?keep=true", "other").await.1.to_string(), "there is a “a.txt” already");
    until("no part is left", async || (names(api, "home/d").await == ["a.txt"]).then_some(())).await;

    for (query, piece, received) in
        [("offset=0", "0123", 4), ("offset=6", "lost", 4), ("offset=0", "", 4), ("offset=2", "2345", 6)]
    {
        let answer = put(api, &format!("home/d/a.txt?key=k&size=10&{query}"), piece).await.1;
        assert_eq!(
            (answer, fetch(api, "home/d/a.txt").await.1),
            (json!({ "received": received, "file": null }), "good".into())
        );
    }
    assert_eq!(put(api, "home/d/a.txt?key=other&size=10", "").await.1["received"], 0);
    assert_eq!(put(api, "home/d/a.txt?key=k&size=10&offset=6", "6789").await.1["file"]["name"], "a.txt");

    let ranged = async |range: &str, seen: Option<&str>| {
        let request = api.request(Method::GET, "/files/home/d/a.txt").header("range", range);
        let reply = seen.iter().fold(request, |request, tag| request.header("if-range", *tag)).send().await.unwrap();
        (
            reply.status().as_u16(),
            reply.headers().get("content-range").map(|range| range.to_str().unwrap().to_owned()),
            reply.text().await.unwrap(),
        )
    };
    assert_eq!(ranged("bytes=2-4", None).await, (206, Some("bytes 2-4/10".into()), "234".into()));
    assert_eq!(ranged("bytes=-3", None).await.2, "789");
    assert_eq!(ranged("bytes=8-99", None).await.2, "89");
    assert_eq!(ranged("bytes=10-", None).await.0, 416);
    assert_eq!(ranged("bytes=2-", Some("\"an earlier version\"")).await, (200, None, "0123456789".into()));

    for (path, bytes) in [("home/big?key=k&size=2000000", 0), ("home/big", 1_100_000)] {
        let (status, refusal) = put(api, path, vec![1; bytes]).await;
        assert_eq!(status, 413, "{refusal}");
        assert_has(&refusal.to_string(), "quota of 1.0 MiB");
    }
    until("nothing is left of those", async || (names(api, "home").await == ["d"]).then_some(())).await;
    assert_eq!(api.get("/quota/home").await["limit_bytes"], 1 << 20);
}

pub async fn no_path_or_link_leads_outside(ordinary: bool) {
    let (portal, admin) = Portal::with_admin(Setup { ordinary, ..Setup::default() }).await;
    admin.create_project("other", "10").await.ok();
    portal.member(&admin, "member", "other").await;
    let (api, victim) = (&portal.api("member"), &portal.api("admin"));
    put(victim, "home/secret", "private-text").await;
    put(victim, "projects/starter/secret", "private-text").await;
    let far = portal.data().join("homes/1");
    api.run(&format!("mkdir ~/d; cd ~/d; ln -s ../../1 up; ln -s {} full; ln -s up/secret file; mkfifo pipe; echo own > real; ln -s real near", far.display())).await;
    let paths = [
        "home/d/up/secret",
        "home/d/full/secret",
        "home/d/file",
        "home/d/pipe",
        "home%2F..%2F1%2Fsecret",
        "projects/starter/secret",
        "%2Fetc%2Fpasswd",
        "scratch/1/x",
        "home/d/�2E�2E/d/real",
    ];
    for path in paths {
        let (status, text) = fetch(api, path).await;
        assert!([404, 422].contains(&status), "{path}: {status} {text}");
    }
    for path in ["home/d/up/secret", "home/d/full/new", "projects/starter/new"] {
        assert!([404, 422].contains(&put(api, path, "spoilt").await.0), "{path}");
        assert!(
            api.request(Method::DELETE, &format!("/files/{path}")).send().await.unwrap().status().is_client_error()
        );
        api.refusal("/move", json!({ "path": "home/d/real", "new_path": path })).await;
        api.refusal("/move", json!({ "path": path, "new_path": "projects/other" })).await;
    }
    api.refusal("/folders/home/d/up/new", Value::Null).await;
    assert_eq!(fetch(api, "home/d/near").await.1, "own\n");
    assert_lacks(&fetch(api, "home/d").await.1, "private-text");
    put(api, "home/d/near", "through").await;
    assert_eq!(fetch(api, "home/d/real").await.1, "through");
    assert_eq!(api.request(Method::DELETE, "/files/home/�2E").send().await.unwrap().status(), 404);
    assert_has(
        &api.refusal("/move", json!({ "path": "home/d/real", "new_path": "home/none/" })).await,
        "no folder “none”",
    );
    api.decide("", "move", json!({ "path": "home/d/real", "new_path": "renamed" })).await;
    api.run("chmod 600 ~/d/renamed").await;
    api.decide("", "move", json!({ "path": "home/d", "new_path": "projects/other" })).await;
    assert_eq!(names(api, "projects/other/d").await, ["file", "full", "near", "renamed", "up"]);
    assert_eq!(api.run("stat -c %a /projects/other/d/renamed").await.1, "600\n");
    assert_eq!(api.request(Method::DELETE, "/files/projects/other/d").send().await.unwrap().status(), 204);
    assert_eq!(
        (names(victim, "home").await, fetch(victim, "home/secret").await.1),
        (vec!["secret".into()], "private-text".into())
    );
    assert_eq!(fetch(victim, "projects/other").await.0, 404, "an admin has no way into others' folders");
}

#[tokio::test]
async fn nothing_leads_outside_under_an_ordinary_user() {
    no_path_or_link_leads_outside(true).await;
}

#[tokio::test]
async fn archives_unpack_into_a_new_folder_or_not_at_all() {
    let (portal, _) = Portal::with_admin(Setup::with_site("executor = { home_quota = '20M' }")).await;
    let api = &portal.api("admin");
    let shell = Shell::logged_in(&portal, api);
    shell.says(
        "mkdir -p p/sub out; echo '#!/bin/sh' > p/run; chmod 4755 p/run; echo é > 'p/sub/a b'; ln -s sub/a\\ b p/near; ln -s /etc p/far
         ln -s ../.. p/above; ln p/run p/same; mkfifo p/pipe; tar czf out/good.TAR.GZ p; echo x > x; head -c 50M /dev/zero > zeros
         tar cPf out/up.tar --transform s,^,../, x; tar cPf out/full.tar $PWD/x; tar czf out/bomb.tgz zeros
         ln -s . here; tar cf out/through.tar here here/x; head -c -30 out/good.TAR.GZ > out/cut.tgz; cp x out/text.zip
         python3 -c \"import zipfile as z; f = z.ZipFile('out/flat.zip', 'w', 8); f.writestr('a', 'one'); f.writestr(r'w\\b', 'two')
f.writestr('__MACOSX/._a', ''); z.ZipFile('out/slip.zip', 'w').writestr('a/../../x', '')\"
         python3 -c \"import zipfile as z; f = z.ZipFile('out/deep.zip', 'w'); [f.writestr(f'{n}' + '/d' * 90, '') for n in range(99)]
f.close(); z.ZipFile('out/odd.zip', 'w', z.ZIP_BZIP2).writestr('a', 'one')\"
         mkdir __MACOSX; head -c 2M zeros > __MACOSX/big; tar czf out/mac.tgz __MACOSX x
         gpuport cp -r out :",
    );
    let before = names(api, "home/out").await;
    for (name, cause) in [
        ("up.tar", "outside its folder"),
        ("full.tar", "outside its folder"),
        ("through.tar", "outside its folder"),
        ("slip.zip", "outside its folder"),
        ("bomb.tgz", "quota"),
        ("deep.zip", "quota"),
        ("odd.zip", "other than Deflate"),
        ("cut.tgz", "damaged"),
        ("text.zip", "damaged"),
    ] {
        assert_has(&api.refusal("/unpack", json!({ "path": format!("home/out/{name}") })).await, cause);
    }
    assert_eq!((names(api, "home").await, names(api, "home/out").await), (vec!["out".into()], before));
    let unpack = async |name: &str| api.post("/unpack", json!({ "path": format!("~/out/{name}") })).await.1;
    assert_eq!(unpack("good.TAR.GZ").await, json!({ "folder": "p", "files": 4, "left_out": 3 }));
    assert_has(&unpack("good.TAR.GZ").await.to_string(), "there is a “p” already");
    assert_eq!(unpack("flat.zip").await, json!({ "folder": "flat", "files": 2, "left_out": 0 }));
    assert_eq!(unpack("mac.tgz").await["files"], 1);
    let log = api.run("cd ~/out; stat -c %a p/run; ls p flat; cat p/near flat/w/b").await.1;
    assert_eq!(log.split_whitespace().collect::<Vec<_>>().join(" "), "770 flat: a w p: near run same sub é two");
}

#[tokio::test]
async fn the_pages_browse_edit_submit_move_and_delete_with_no_script() {
    let (portal, admin) = Portal::with_admin(Setup::default()).await;
    let api = &portal.api("admin");
    let post = async |path: &str, fields: &[(&str, &str)]| admin.post(&format!("/files/{path}"), fields).await;
    assert_eq!(post("home", &[("action", "new-folder"), ("name", "<b>é #1")]).await.ok().all("h1"), ["<b>é #1"]);
    let folder = "home/%3Cb%3E%C3%A9%20%231";
    let editor = post(folder, &[("action", "new-file"), ("name", "go.sh")]).await.ok();
    let (script, version) = (
        "#!/bin/bash\r\n#SBATCH -t 5\r\nprintf '1%%\\r\\e[32m99%%\\e[m </pre>\\n'; sleep 1; echo done > result\r\n",
        editor.value("go.sh", "version"),
    );
    let save = async |action, text| {
        post(&format!("{folder}/go.sh"), &[("action", action), ("text", text), ("version", &version)]).await
    };
    let form = save("submit", script).await.ok();
    let stale = save("save", "typed later").await;
    assert_has(&stale.text(), "has changed since you opened it");
    assert_eq!(
        (stale.value("go.sh", "text"), fetch(api, &format!("{folder}/go.sh")).await.1),
        ("typed later".into(), script.replace('\r', ""))
    );

    put(api, &format!("{folder}/old"), "").await;
    api.run("touch -d yesterday ~/*1/*").await;
    admin.fill(&form, "/jobs/new", &[], None).await.ok();
    api.ends_as(2, "COMPLETED").await;
    let page = admin.get("/jobs/2").await;
    assert_eq!(page.all("#files li a"), ["result", "slurm-2.out"]);
    assert_eq!((page.all("#log"), page.all("#log .green")), (vec!["99% </pre>".into()], vec!["99%".into()]));
    assert_eq!(
        [admin.get("/jobs/2/files/result").await.status, admin.get("/jobs/2/files/old").await.status],
        [200, 404]
    );

    put(api, &format!("{folder}/t.py"), "print(open('result').read())").await;
    let run = admin.get(&format!("/files/{folder}/t.py")).await.attribute("main a.primary", "href").unwrap();
    admin.submit(&run, "/jobs/new", &[]).await.ok();
    api.ends_as(3, "COMPLETED").await;

    put(api, "home/x.svg", "<svg xmlns='http://www.w3.org/2000/svg'><script>alert(1)</script></svg>").await;
    let image = admin.get(&admin.get("/files/home/x.svg").await.attribute("img.picture", "src").unwrap()).await;
    assert_has(image.headers["content-security-policy"].to_str().unwrap(), "sandbox");
    assert_has(image.headers["content-disposition"].to_str().unwrap(), "attachment");
    assert_has(
        &post(folder, &[("action", "move"), ("new_path", "home/<b>é #1/in")]).await.text(),
        "cannot go into itself",
    );
    post(folder, &[("action", "move-chosen"), ("chosen", "result"), ("chosen", "old"), ("to", "projects/starter")])
        .await
        .ok();
    assert_eq!(post("projects/starter/old", &[("action", "delete")]).await.all(".listing a"), ["result"]);

    let job =
        api.keep_running("cd /tmp; seq -f n%04g 450 | xargs touch $'caf\\xe9'; mkdir Z; echo ready; sleep 600").await;
    let (mut all, mut page) = (Vec::new(), admin.get(&format!("/files/scratch/{job}")).await);
    while let Some(next) = {
        all.extend(page.all(".listing a"));
        page.attribute("a[rel=next]", "href")
    } {
        page = admin.get(&format!("{}{next}", page.path)).await;
    }
    assert_eq!(
        all,
        Vec::from_iter(
            ["Z/".into(), "caf�E9".into()].into_iter().chain((1..=450).map(|number| format!("n{number:04}")))
        )
    );
    assert_has(&admin.get(&format!("/files/scratch/{job}/caf�E9")).await.ok().text(), "This file is empty");
}

#[tokio::test]
async fn cp_gets_through_a_connection_that_keeps_breaking_in_constant_memory() {
    let (portal, _) = Portal::with_admin(Setup::default()).await;
    let shell = Shell::new().logging_in(&flaky(&portal.url, 70 << 20), &portal.api("admin"));
    let peak = || status_of(portal.pid(), "VmHWM")[0].parse::<u64>().unwrap();
    let before = peak();
    shell.says("head -c 300M /dev/urandom > big; gpuport cp big :data/; gpuport cp :data/big back; cmp big back");
    assert!(peak() < before + 40_000, "{before} KiB became {}", peak());
    let tree = "mkdir -p t/a/empty; echo 1 > t/a/$'x\\n\\xe9 %41'; echo '#!/bin/sh' > t/run";
    shell.says(&format!("{tree}; gpuport cp -r t :/projects/starter; mkdir in; gpuport cp -r :/projects/starter/t in; diff -r t in/t; test -x in/t/run"));
    assert_eq!(shell.says("gpuport cp -r --json :/projects/starter all | cut -d, -f2; ls all"), "\"files\":2}\nt");
    let targets = "gpuport cp t/run :; echo old > real; chmod 600 real; ln -s real link; mkfifo pipe; cat pipe &
        for target in pipe - link new; do gpuport cp :/home/admin/run $target; wait; done; stat -c '%A %N' real link pipe; cat real; ./new";
    let expected = "#!/bin/sh\n#!/bin/sh\n-rw------- 'real'\nlrwxrwxrwx 'link' -> 'real'\nprw-r--r-- 'pipe'\n#!/bin/sh";
    assert_eq!(shell.says(&format!("umask 22; {targets}")), expected);
    shell.is_refused("gpuport cp t :", "Add -r");
    shell.is_refused("gpuport cp :nothing .", "there is no home/nothing");
    shell.is_refused("gpuport cp big back", "must be on the portal");
}

pub async fn on_slurm_they_are_the_owners_own() {
    let cluster = Cluster::start("");
    cluster.root("mkdir -p project/starter scratch/unix1; chown unix1 project/starter scratch/unix1; echo no > project/starter/closed; chmod 600 project/*/closed");
    let mut setup = cluster.setup(Setup::default(), crate::contract::PRICES);
    let [project, scratch] =
        ["project/{project}", "scratch/{user}"].map(|path| cluster.path(path).display().to_string());
    setup.site = format!("folders = {{ project = '{project}', scratch = '{scratch}' }}\n{}", setup.site);
    let (_portal, admin, api) = &cluster.portal(setup).await;
    assert_eq!(admin.get("/files").await.ok().all("nav[aria-label=Places] a"), ["Home", "starter", "Scratch"]);
    assert_eq!(put(api, "scratch/run/go.sh", "#!/bin/bash\necho $USER > result").await.0, 200);
    assert_has(&fetch(api, "projects/starter/closed").await.1, "you lack the permission");
    assert_has(&fetch(api, "projects/starter").await.1, "starter/closed: Permission denied");
    let job = admin.submit("/jobs/new?file=scratch/run/go.sh", "/jobs/new", &[]).await.ok().path;
    api.ends_as(job.trim_start_matches("/jobs/").parse().unwrap(), "COMPLETED").await;
    assert!(admin.get(&job).await.all("#files li a").contains(&"result".into()));
    api.decide("", "move", json!({ "path": "scratch/run", "new_path": "projects/starter" })).await;
    assert_eq!(cluster.root("cd project/starter/run; stat -c %U . go.sh; cat result"), "unix1\nunix1\nunix1");
}
