//! A browser without scripts. It sends the forms that a page really has, with the fields that they really have.

use std::sync::Arc;

use reqwest::cookie::{CookieStore, Jar};
use reqwest::header::HeaderMap;
use reqwest::{Method, RequestBuilder, multipart};
use scraper::{ElementRef, Html, Selector};

use super::PASSWORD;

pub struct Client {
    base: String,
    jar: Arc<Jar>,
    http: reqwest::Client,
}

pub struct Page {
    pub status: u16,
    /// Where redirects ended.
    pub path: String,
    pub headers: HeaderMap,
    pub html: String,
}

fn css(selector: &str) -> Selector {
    Selector::parse(selector).unwrap()
}

impl Page {
    #[track_caller]
    pub fn ok(self) -> Self {
        assert_eq!(self.status, 200, "{} says: {}", self.path, self.text());
        self
    }

    /// The words of each element that matches.
    pub fn all(&self, selector: &str) -> Vec<String> {
        let words = |element: ElementRef| element.text().flat_map(str::split_whitespace).collect::<Vec<_>>().join(" ");
        Html::parse_document(&self.html).select(&css(selector)).map(words).collect()
    }

    pub fn attribute(&self, selector: &str, name: &str) -> Option<String> {
        Html::parse_document(&self.html).select(&css(selector)).next()?.attr(name).map(String::from)
    }

    pub fn text(&self) -> String {
        self.all("main").concat()
    }

    /// The address and fields of the first form whose action ends in `action`, and whether it takes files.
    pub fn form(&self, action: &str) -> (String, Vec<(String, String)>, bool) {
        let page = Html::parse_document(&self.html);
        let form = page.select(&css(&format!("form[action$='{action}']"))).next();
        let form = form.unwrap_or_else(|| panic!("{} has no form for {action}: {}", self.path, self.text()));
        let field = |control: ElementRef| {
            let value = match (control.value().name(), control.attr("type")) {
                ("textarea", _) => control.text().collect(),
                ("select", _) => control
                    .select(&css("[selected]"))
                    .chain(control.select(&css("option")))
                    .next()?
                    .attr("value")?
                    .into(),
                (_, Some("radio")) if control.attr("checked").is_none() => return None,
                (_, Some("checkbox")) if control.attr("checked").is_none() => String::new(),
                _ => control.attr("value").unwrap_or_default().into(),
            };
            Some((control.attr("name")?.into(), value))
        };
        let fields = form.select(&css("input, select, textarea, button.primary")).filter_map(field).collect();
        (form.attr("action").unwrap().into(), fields, form.attr("enctype").is_some())
    }

    pub fn value(&self, action: &str, name: &str) -> String {
        self.form(action).1.into_iter().find(|field| field.0 == name).unwrap().1
    }
}

impl Client {
    pub fn new(base: &str) -> Self {
        let jar = Arc::new(Jar::default());
        let http = super::http().cookie_provider(jar.clone());
        Self { base: base.into(), jar, http: http.build().unwrap() }
    }

    pub fn cookie(&self, name: &str) -> Option<String> {
        let cookies = self.jar.cookies(&self.base.parse().unwrap())?;
        cookies.to_str().unwrap().split("; ").find_map(|pair| Some(pair.strip_prefix(name)?.strip_prefix('=')?.into()))
    }

    pub fn set_cookie(&self, name: &str, value: &str) {
        self.jar.add_cookie_str(&format!("{name}={value}; Path=/"), &self.base.parse().unwrap());
    }

    /// Follows no redirect.
    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.http.request(method, format!("{}{path}", self.base))
    }

    pub async fn send(&self, request: RequestBuilder) -> Page {
        let mut response = request.send().await.unwrap();
        while let Some(next) = response.headers().get("location").filter(|_| response.status().is_redirection()) {
            let next = next.to_str().unwrap();
            assert!(next.starts_with('/') && !next.starts_with("//"), "sent off the site, to {next}");
            response = self.request(Method::GET, next).send().await.unwrap();
        }
        let (status, path, headers) =
            (response.status().as_u16(), response.url().path().into(), response.headers().clone());
        Page { status, path, headers, html: response.text().await.unwrap() }
    }

    pub async fn get(&self, path: &str) -> Page {
        self.send(self.request(Method::GET, path)).await
    }

    pub async fn csrf(&self) -> String {
        self.get("/login").await.value("/login", "csrf")
    }

    /// Opens `page`, fills in its form for `action`, and sends it.
    pub async fn submit(&self, page: &str, action: &str, values: &[(&str, &str)]) -> Page {
        self.fill(&self.get(page).await, action, values, None).await
    }

    /// `file` is a file field, with a file's name and content. A value whose name starts with `+` is a button's.
    pub async fn fill(
        &self,
        page: &Page,
        action: &str,
        values: &[(&str, &str)],
        file: Option<(&str, &str, Vec<u8>)>,
    ) -> Page {
        let (action, mut fields, takes_files) = page.form(action);
        for (name, value) in values {
            fields.extend(name.strip_prefix('+').map(|button| (button.into(), String::new())));
            let name = &name.trim_start_matches('+');
            let field = fields.iter_mut().find(|field| field.0 == *name);
            field.unwrap_or_else(|| panic!("the form for {action} has no field {name}")).1 =
                value.replace('\n', "\r\n");
        }
        let request = self.request(Method::POST, &action);
        if !takes_files {
            return self.send(request.form(&fields)).await;
        }
        let (file_field, file_name, content) = file.unwrap_or_default();
        let parts = fields.into_iter().fold(multipart::Form::new(), |parts, (name, value)| match name.as_str() {
            _ if name == file_field => {
                parts.part(name, multipart::Part::bytes(content.clone()).file_name(file_name.to_owned()))
            }
            _ if name == "script_file" || name.starts_with("upload:") => {
                parts.part(name, multipart::Part::text("").file_name(""))
            }
            _ => parts.text(name, value),
        });
        self.send(request.multipart(parts)).await
    }

    pub async fn log_in(&self, username: &str, password: &str) -> Page {
        self.submit("/login", "/login", &[("username", username), ("password", password)]).await
    }

    pub async fn register(&self, username: &str, email: &str) -> Page {
        let name = format!("Test {username}");
        let fields = [("name", name.as_str()), ("username", username), ("email", email), ("password", PASSWORD)];
        self.submit(
            "/register",
            "/register",
            &[&fields[..], &[("affiliation", "Test lab"), ("purpose", "Testing")]].concat(),
        )
        .await
    }

    /// Posts fields that no form on a page need have.
    pub async fn post(&self, path: &str, fields: &[(&str, &str)]) -> Page {
        let csrf = self.csrf().await;
        self.send(self.request(Method::POST, path).form(&[&[("csrf", csrf.as_str())], fields].concat())).await
    }

    pub async fn set_role(&self, project: &str, username: &str, role: &str) -> Page {
        self.post(&format!("/projects/{project}/members"), &[("username", username), ("role", role)]).await
    }

    pub async fn create_project(&self, name: &str, hours: &str) -> Page {
        self.submit(
            "/admin/projects/new",
            "/projects/new",
            &[("name", name), ("title", "For a test"), ("hours", hours)],
        )
        .await
    }
}
