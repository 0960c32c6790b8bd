//! Why an operation did not happen. Users get a sentence; an internal cause goes only to the log.

use scheduler_bridge::problem::Problem;

pub type Result<T = (), E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "Log in first. The API takes a token that has not expired, as “Authorization: Bearer TOKEN”; make one on your account page, or with “gpuport login”."
    )]
    Unauthenticated,
    #[error("{0}")]
    Forbidden(&'static str),
    #[error("This takes a token with the scope “{}”.", .0.name())]
    OutOfScope(frontend::data::Scope),
    /// Also the answer where the thing exists, but the actor may not know of it.
    #[error("There is no such {0}, or it is not yours to see.")]
    NotFound(&'static str),
    #[error("{}", .0.iter().map(|problem| problem.message.as_str()).collect::<Vec<_>>().join(" "))]
    Invalid(Vec<Problem>),
    #[error("This link has been used, or has expired. {0}")]
    LinkSpent(&'static str),
    #[error("{0}")]
    TooLarge(String),
    #[error("Too many attempts. Try again in {} min.", (.seconds + 59) / 60)]
    Throttled { seconds: i64 },
    #[error("The portal is very busy. Try again in a moment.")]
    Busy,
    #[error(transparent)]
    Internal(#[from] anyhow::Error),
}

impl Error {
    pub fn invalid(field: &str, message: impl Into<String>) -> Self {
        Self::Invalid(vec![Problem::new(field, message)])
    }

    /// For a form that was made from what a double click, or someone else, has since changed.
    pub fn changed_meanwhile() -> Self {
        Self::invalid("", "This was changed just now, after your page was loaded. Check it, and send the form again.")
    }
}

macro_rules! internal {
    ($($cause:ty),*) => {$(
        impl From<$cause> for Error {
            fn from(cause: $cause) -> Self {
                Self::Internal(cause.into())
            }
        }
    )*};
}

internal!(sqlx::Error, std::io::Error, serde_json::Error, askama::Error, tower_sessions::session::Error);
