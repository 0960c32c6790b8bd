//! The main job as plain HTTP posts, in both ways of starting.

use crate::support::{PASSWORD, Portal, Setup, Smtp, assert_has, until};

pub async fn walk(ordinary: bool) {
    let smtp = Smtp::start().await;
    let (portal, admin) = Portal::with_admin(Setup { ordinary, ..Setup::with_mail(&smtp) }).await;
    assert_eq!(portal.visitor().get(&portal.setup_link()).await.status, 410, "the setup link works once");
    assert_has(&admin.get("/").await.html, "Its GPUs are simulated");
    admin.create_project("vision", "2").await.ok();

    let student = portal.visitor();
    assert_has(&student.register("Ab.12", "student@example.org").await.text(), "Check your mail");
    assert_has(&student.log_in("ab.12", PASSWORD).await.text(), "Confirm your address");
    assert_has(&admin.get("/admin").await.text(), "Nothing waits");
    let confirm = smtp.mail("student@example.org", "Confirm your address").await.link(&portal.url);
    student.submit(&confirm, "/confirm", &[]).await.ok();
    assert_has(&student.get("/jobs/new").await.text(), "Waiting for approval");

    let inbox = smtp.mail("admin@example.org", "ab.12 asks for an account").await.link(&portal.url);
    assert_has(&admin.submit(&inbox, "/approve", &[]).await.text(), "Choose one of the projects");
    admin.submit(&inbox, "/approve", &[("project", "vision")]).await.ok();
    assert_has(&smtp.mail("student@example.org", "approved").await.plain, "project vision");

    let student = portal.visitor();
    student.submit("/reset", "/reset", &[("email", "Student@Example.org")]).await.ok();
    let reset = smtp.mail("student@example.org", "Reset your password").await.link(&portal.url);
    student.submit(&reset, "/reset/new", &[("password", "Another-walnut-ferry-42")]).await.ok();
    assert_eq!(portal.visitor().get(&reset).await.status, 410);
    assert_eq!(student.log_in("ab.12", PASSWORD).await.status, 422);
    assert_eq!(student.log_in("STUDENT@example.org", "Another-walnut-ferry-42").await.ok().path, "/");

    let job = [
        ("preset", "matmul"),
        ("matmul.size", "64"),
        ("matmul.seconds", "1"),
        ("memory", "1.5 GB"),
        ("cpus", "2"),
        ("time_limit", "3h"),
    ];
    let refused = student.submit("/jobs/new", "/jobs/new", &job).await;
    assert_eq!(refused.status, 422);
    assert_has(
        &refused.text(),
        "needs 3.00 GPU-hours (1 × 3 h at price 1), but vision has 2.00 GPU-hours left. Ask for a top-up Ask for at most 2 h",
    );
    let preview = student.fill(&refused, "/jobs/new", &[("time_limit", "2 h"), ("action", "preview")], None).await.ok();
    let script = "#!/bin/bash #SBATCH --account=vision #SBATCH --gres=gpu:simulated:1 #SBATCH --time=02:00:00 \
        #SBATCH --cpus-per-task=2 #SBATCH --mem=1536M \
        gpuport kernel matmul --size 64 --precision f32 --seconds 1 --out result.json";
    assert_eq!(preview.all("#script"), [script]);
    let path = student.fill(&preview, "/jobs/new", &[], None).await.ok().path;
    assert_eq!(path, "/jobs/1", "neither the refusal nor the preview made a job");
    let page =
        until("the job ends", async || Some(student.get(&path).await).filter(|page| page.text().contains("Charged")))
            .await;
    assert_eq!((page.all(".badge"), page.all(".script")), (vec!["Completed".into()], vec![script.into()]));
    assert_has(&page.all("#log")[0], "on the CPU");
    assert_has(&page.all("#log")[0], "Result checked");
    assert_has(&student.get("/jobs/1/files/result.json").await.html, "\"GFLOP/s\"");

    let [used, held, left] = portal.api("ab.12").balance("vision").await;
    assert!(used >= 1 && held == 0 && left == 7200 - used, "{used} {held} {left}");
    for page in ["/", "/projects/vision", "/usage"] {
        let page = student.get(page).await;
        assert_eq!(page.all(".figures .held dd"), ["0.00"]);
        assert_has(&page.all(".chart .tip").concat(), "GPU-seconds");
    }
    assert_has(&student.get("/usage.csv").await.html, &format!("\nvision,{used},{used},"));
    portal.admin_says(&["verify"]);
}

#[tokio::test]
async fn started_by_an_ordinary_user() {
    walk(true).await;
}
