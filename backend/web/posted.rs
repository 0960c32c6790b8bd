//! A posted form. This is the only way for a page handler to read one, and it checks the CSRF token.

use axum::body::Bytes;
use axum::extract::{FromRequest, Multipart, Query, Request};
use axum::http::header::CONTENT_TYPE;
use frontend::Form;
use scheduler_bridge::problem::Problem;
use serde::de::DeserializeOwned;
use serde::de::value::MapDeserializer;

use super::Visit;
use crate::app::App;
use crate::error::{Error, Result};

pub(super) const MAX_BYTES: usize = 64 << 10;
const MAX_FIELDS: usize = 500;

fn too_large(max_bytes: usize) -> Error {
    Error::TooLarge(format!("This form may hold at most {} KiB.", max_bytes >> 10))
}

pub(super) async fn body(request: Request, max_bytes: usize) -> Result<Bytes> {
    axum::body::to_bytes(request.into_body(), max_bytes).await.map_err(|_| too_large(max_bytes))
}

pub struct Posted {
    pub form: Form,
}

impl Posted {
    pub async fn read(request: Request, max_bytes: usize) -> Result<Self> {
        let visit = Visit::of(request.extensions())?;
        let body = body(request, max_bytes).await?;
        let values = url::form_urlencoded::parse(&body).into_owned().take(MAX_FIELDS).collect();
        let form = Form { values, problems: Vec::new() };
        visit.check_csrf(&form).map(|()| Self { form })
    }

    /// Reads a form in which a text file, if one is sent, takes the place of what was typed into `field`.
    pub async fn with_text_file(request: Request, field: &str, max_bytes: usize) -> Result<Self> {
        if !request.headers().get(CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"multipart/")) {
            return Self::read(request, max_bytes).await;
        }
        let (visit, (parts, rest)) = (Visit::of(request.extensions())?, request.into_parts());
        let request = Request::from_parts(parts, body(Request::new(rest), max_bytes).await?.into());
        let malformed = |cause: String| Error::invalid("", format!("The form did not arrive whole: {cause}"));
        let mut parts = Multipart::from_request(request, &()).await.map_err(|cause| malformed(cause.body_text()))?;
        let (mut form, mut file) = (Form::default(), None);
        while form.values.len() < MAX_FIELDS
            && let Some(part) = parts.next_field().await.map_err(|cause| malformed(cause.body_text()))?
        {
            let (name, is_file) =
                (part.name().unwrap_or_default().to_owned(), part.file_name().map(|name| !name.is_empty()));
            let bytes = part.bytes().await.map_err(|cause| malformed(cause.body_text()))?;
            let (text, _, damaged) = encoding_rs::UTF_8.decode(&bytes);
            match is_file {
                Some(true) if damaged || text.contains('\0') => {
                    let cause = "This file is not UTF-8 text. In your spreadsheet, save it as “CSV UTF-8”, or copy the cells and paste them.";
                    form.problems.push(Problem::new(field, cause));
                }
                Some(true) => file = Some(text.into_owned()),
                Some(false) => {}
                None => form.values.push((name, text.into_owned())),
            }
        }
        file.into_iter().for_each(|text| form.set(field, text));
        visit.check_csrf(&form).map(|()| Self { form })
    }

    /// A form that changes nothing, as the URL's query fills it in.
    pub fn of_query(Query(values): Query<Vec<(String, String)>>) -> Self {
        Self { form: Form { values, problems: Vec::new() } }
    }

    /// Empty if the field is missing.
    pub fn text(&self, name: &str) -> &str {
        self.form.text(name)
    }

    /// Reads the fields into a struct of strings.
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T> {
        let fields = self.form.values.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        T::deserialize(MapDeserializer::new(fields))
            .map_err(|cause: serde_json::Error| Error::invalid("", cause.to_string()))
    }

    /// The form with the problems in it, or the error again if it is not about what was typed.
    pub fn refused(self, error: Error) -> Result<Form> {
        match error {
            Error::Invalid(problems) => Ok(Form { problems, ..self.form }),
            other => Err(other),
        }
    }
}

impl FromRequest<App> for Posted {
    type Rejection = Error;

    async fn from_request(request: Request, _: &App) -> Result<Self> {
        Self::read(request, MAX_BYTES).await
    }
}
