use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};

use super::{Client, until};

pub struct Api {
    client: Client,
    pub token: String,
}

impl Api {
    pub fn new(base: &str, token: String) -> Self {
        Self { client: Client::new(base), token }
    }

    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.client.request(method, &format!("/api/v1{path}")).bearer_auth(&self.token)
    }

    pub async fn send(&self, request: RequestBuilder) -> (u16, Value) {
        let response = request.send().await.unwrap();
        (response.status().as_u16(), response.json().await.unwrap())
    }

    pub async fn get(&self, path: &str) -> Value {
        let (status, body) = self.send(self.request(Method::GET, path)).await;
        assert_eq!(status, 200, "{path}: {body}");
        body
    }

    pub async fn post(&self, path: &str, body: Value) -> (u16, Value) {
        self.send(self.request(Method::POST, path).json(&body)).await
    }

    pub async fn submit(&self, job: Value) -> i64 {
        let (status, body) = self.post("/jobs", job).await;
        assert_eq!(status, 201, "{body}");
        body["id"].as_i64().unwrap()
    }

    /// The message with which a call is refused.
    pub async fn refusal(&self, path: &str, body: Value) -> String {
        let (status, body) = self.post(path, body).await;
        assert!((400..500).contains(&status), "{status}: {body}");
        body["error"]["message"].as_str().unwrap().into()
    }

    /// Makes a request, with some reason. Returns its path.
    pub async fn ask(&self, mut request: Value) -> String {
        request["reason"] = "For a test".into();
        let (status, body) = self.post("/requests", request).await;
        assert_eq!(status, 201, "{body}");
        format!("/requests/{}", body["id"])
    }

    /// `verb` is `approve`, `reject` or `end`.
    pub async fn decide(&self, request: &str, verb: &str, fields: Value) -> Value {
        let (status, body) = self.post(&format!("{request}/{verb}"), fields).await;
        assert_eq!(status, 200, "{body}");
        body
    }

    pub async fn cancel(&self, job: i64) {
        self.order(job, "cancel").await;
    }

    pub async fn order(&self, job: i64, order: &str) -> Value {
        self.decide(&format!("/jobs/{job}"), order, Value::Null).await
    }

    /// Submits commands with these options of sbatch.
    pub async fn batch(&self, options: &str, commands: &str) -> i64 {
        self.submit(json!({ "script": format!("#!/bin/bash\n#SBATCH {options}\n{commands}\n") })).await
    }

    /// Waits until the job ends, which must be in `state`. Returns its log.
    pub async fn ends_as(&self, job: i64, state: &str) -> String {
        let (ended, log) = (self.ended(job).await, self.log(job).await);
        assert_eq!(ended["state"], state, "{ended}\n{log}");
        log
    }

    /// Waits until the job gives a reason with these words.
    pub async fn says(&self, job: i64, words: &str) -> Value {
        let says = |job: &Value| job["reason"].as_str().is_some_and(|reason| reason.contains(words));
        until(&format!("job {job} says “{words}”"), async || Some(self.job(job).await).filter(says)).await
    }

    pub async fn prints(&self, job: i64, words: &str) {
        until(&format!("job {job} prints “{words}”"), async || self.log(job).await.contains(words).then_some(())).await;
    }

    pub async fn job(&self, job: i64) -> Value {
        self.get(&format!("/jobs/{job}")).await
    }

    pub async fn ended(&self, job: i64) -> Value {
        until(&format!("job {job} ends"), async || Some(self.job(job).await).filter(|job| !job["ended_at"].is_null()))
            .await
    }

    pub async fn log(&self, job: i64) -> String {
        self.get(&format!("/jobs/{job}/log")).await["text"].as_str().unwrap().into()
    }

    /// Submits a command that must go on running, and waits until it has printed `ready`.
    pub async fn keep_running(&self, command: &str) -> i64 {
        let job = self.submit(json!({ "command": command })).await;
        self.prints(job, "ready").await;
        job
    }

    /// Runs a command that must succeed. Returns its job and its output.
    pub async fn run(&self, command: &str) -> (i64, String) {
        let job = self.submit(json!({ "command": command })).await;
        (job, self.ends_as(job, "COMPLETED").await)
    }

    /// Used, held and left, in GPU-seconds.
    pub async fn balance(&self, project: &str) -> [i64; 3] {
        let project = self.get(&format!("/projects/{project}")).await;
        ["used", "held", "left"].map(|part| project["allocation"][part].as_i64().unwrap())
    }
}
