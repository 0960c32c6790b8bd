//! A posted form. This is the only way for a page handler to read one, and it checks the CSRF token.

use axum::extract::{FromRequest, Request};
use frontend::Form;
use frontend::data::Role;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde::de::value::MapDeserializer;

use super::Visit;
use crate::app::App;
use crate::error::{Error, Result};

const MAX_BYTES: usize = 64 << 10;

pub struct Posted {
    pub form: Form,
}

impl Posted {
    pub async fn read(request: Request, max_bytes: usize) -> Result<Self> {
        let visit = Visit::of(request.extensions())?;
        let body = axum::body::to_bytes(request.into_body(), max_bytes).await;
        let body = body.map_err(|_| Error::TooLarge(format!("This form may hold at most {} KiB.", max_bytes >> 10)))?;
        let form =
            Form { values: url::form_urlencoded::parse(&body).into_owned().take(500).collect(), problems: Vec::new() };
        visit.check_csrf(&form).map(|()| Self { form })
    }

    /// Empty if the field is missing.
    pub fn text(&self, name: &str) -> &str {
        self.form.get(name).unwrap_or_default()
    }

    /// Reads the fields into a struct of strings.
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T> {
        let fields = self.form.values.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        T::deserialize(MapDeserializer::new(fields))
            .map_err(|cause: serde_json::Error| Error::invalid("", cause.to_string()))
    }

    pub fn role(&self) -> Result<Role> {
        #[derive(Deserialize)]
        struct Field {
            #[serde(default)]
            role: Role,
        }
        self.parse::<Field>().map(|field| field.role)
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
