//! The dashboard's middleware, in the order in which a request meets it.
//!
//! The guards keep out people who are not logged in, and keep other sites from using the dashboard
//! through an operator's browser. A guard passes on what it learned in the request's extensions.

use std::sync::Arc;

use axum::Extension;
use axum::body::Body;
use axum::extract::{Request, State};
use axum::response::Response;
use http::request::Parts;
use http::{HeaderName, HeaderValue, Method, header};

use super::fields::FormFields;
use super::login::LoginPage;
use super::responses::ErrorPage;
use super::visit::{CurrentVisit, Visit};
use super::{ContextLoader, Dashboard};
use crate::model::refusal::{Code, Refusal};
use crate::ops::agent::calls::CallContext;
use crate::policy::Policy;
use crate::protocol::host::Host;
use crate::surfaces::http_server::read_body;

const MAX_FORM_BYTES: usize = 64 * 1024;
const SECURITY_HEADERS: [(&str, &str); 7] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
         form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    ),
    ("x-content-type-options", "nosniff"),
    ("x-frame-options", "DENY"),
    // Under `no-referrer`, a browser would also hide the `Origin` of our own forms.
    ("referrer-policy", "same-origin"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("cache-control", "no-store"),
];

/// Adds the security headers to every response, including the refusals of the other guards.
pub async fn add_security_headers(mut response: Response) -> Response {
    for (name, value) in SECURITY_HEADERS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

/// Reads the body of any request as [`FormFields`], and refuses one that is too large.
pub async fn read_form(mut head: Parts, body: Body) -> Result<Request, ErrorPage> {
    let bytes = read_body(body, MAX_FORM_BYTES).await?;
    let form = FormFields::parse(&String::from_utf8_lossy(&bytes));
    head.extensions.insert(Arc::new(form));
    Ok(Request::from_parts(head, Body::empty()))
}

/// What is known of a request that has passed [`require_same_site`].
#[derive(Clone)]
pub struct SameSiteRequest {
    pub context: Arc<CallContext>,
    /// Whether the browser used HTTPS, through a reverse proxy. Its cookie is then marked `Secure`.
    pub is_https: bool,
}

/// Loads the config, and refuses a request that another site may have caused.
pub async fn require_same_site(
    State(load_context): State<ContextLoader>,
    mut head: Parts,
    body: Body,
) -> Result<Request, ErrorPage> {
    // Nobody has logged in yet, so the cause of a failure is not shown.
    let context = load_context().await.map_err(|_| {
        Refusal::new(
            Code::StoreUnavailable,
            "The config or the ledger cannot be read",
            "Run `continuum doctor`.",
        )
    })?;
    let site = SiteHeaders::read(&head, &context.policy);
    site.check_host()?;
    match head.method {
        Method::GET | Method::HEAD => {}
        Method::POST => site.check_origin()?,
        _ => return Err(Refusal::bad_request("The dashboard takes GET and POST.", "").into()),
    }
    let is_https = site.is_https();
    head.extensions.insert(SameSiteRequest { context: Arc::new(context), is_https });
    Ok(Request::from_parts(head, body))
}

/// A request's `Host` and `Origin` headers, with what the config says they may be.
struct SiteHeaders<'a> {
    /// The whole `Host` header, with its port.
    authority: &'a str,
    host: Option<Host>,
    origin: Option<&'a str>,
    /// Whether `host` is the host of the config's `dashboard_url`.
    is_public_host: bool,
    /// The origin of the config's `dashboard_url`.
    public_origin: Option<String>,
}

impl<'a> SiteHeaders<'a> {
    fn read(head: &'a Parts, policy: &Policy) -> Self {
        // A header that is not text must still count as present, and match nothing.
        let text = |name: HeaderName| Some(head.headers.get(name)?.to_str().unwrap_or("?"));
        let authority = text(header::HOST).unwrap_or_default();
        let host = Host::parse_authority(authority).map(|(host, _)| host);
        let public_url = policy.dashboard_base();
        let public_host = public_url.and_then(|url| Host::parse(url.host_str()?));
        Self {
            authority,
            is_public_host: host.is_some() && host == public_host,
            host,
            origin: text(header::ORIGIN),
            public_origin: public_url.map(|url| url.origin().ascii_serialization()),
        }
    }

    /// Accepts an IP address, `localhost` or the host of `dashboard_url`. Any other name may belong
    /// to another site that has pointed it at this address, which is called DNS rebinding.
    fn check_host(&self) -> Result<(), Refusal> {
        let is_direct = |host: &Host| matches!(host, Host::Ip(_)) || host.is_named("localhost");
        if self.is_public_host || self.host.as_ref().is_some_and(is_direct) {
            return Ok(());
        }
        Err(Refusal::new(
            Code::RequestDenied,
            "The dashboard does not go by this name",
            "Use its address, or set dashboard_url in the config.",
        ))
    }

    /// Accepts a form from the dashboard's own pages, or from a client that sends no `Origin`.
    fn check_origin(&self) -> Result<(), Refusal> {
        let is_ours = |origin: &str| {
            origin.strip_prefix("http://") == Some(self.authority)
                || Some(origin) == self.public_origin.as_deref()
        };
        if self.origin.is_none_or(is_ours) {
            return Ok(());
        }
        Err(Refusal::new(
            Code::RequestDenied,
            "The form came from another site",
            "Nothing was changed.",
        ))
    }

    /// The dashboard itself speaks plain HTTP, so the browser's scheme is taken from `Origin`, or
    /// else from `dashboard_url` if the request is for that host.
    fn is_https(&self) -> bool {
        let public_origin = self.public_origin.as_deref().filter(|_| self.is_public_host);
        self.origin.or(public_origin).is_some_and(|origin| origin.starts_with("https://"))
    }
}

/// Makes the [`Visit`] of a person who is logged in, and shows anyone else the login page.
pub async fn require_session(
    State(dashboard): State<Dashboard>,
    Extension(SameSiteRequest { context, .. }): Extension<SameSiteRequest>,
    Extension(form): Extension<Arc<FormFields>>,
    mut request: Request,
) -> Result<Request, LoginPage> {
    let current_url = request.uri().path_and_query().map_or("/", |url| url.as_str()).to_owned();
    let Some(session) = dashboard.sessions.find(request.headers(), &context.policy) else {
        // A redirect cannot repeat a POST, so the person returns to the page that had the form.
        let is_post = request.method() == Method::POST;
        let return_path = if is_post { form.return_path() } else { &current_url };
        return Err(LoginPage::new(return_path, false));
    };
    let query = FormFields::of_query(request.uri());
    let visit = Visit { dashboard, context, session, current_url, query, form };
    request.extensions_mut().insert(Arc::new(visit));
    Ok(request)
}

/// Refuses a POST whose form lacks the CSRF token of its session.
pub async fn require_csrf_token(
    visit: CurrentVisit,
    request: Request,
) -> Result<Request, ErrorPage> {
    if request.method() == Method::POST && !visit.session.is_csrf_token(visit.form.get("csrf")) {
        return Err(Refusal::new(
            Code::RequestDenied,
            "The form is not from this login",
            "Nothing was changed. Load the page again.",
        )
        .into());
    }
    Ok(request)
}
