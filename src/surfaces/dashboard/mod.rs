//! The dashboard: pages made on the server, with no build step and nothing fetched from outside.
//! All that agents wrote goes through [`parts::text`], and maud escapes it.

mod chain;
mod forms;
mod guard;
mod layout;
mod newest;
mod pages;
mod parts;
mod sessions;

use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;

use bytes::Bytes;
use forms::Form;
use http::request::Parts;
use http::{HeaderValue, Method, Request, Response, StatusCode, header};
use hyper::body::Incoming;
use percent_encoding::percent_decode_str;
use sessions::{Session, Sessions};

use super::http_server::{self, respond, status_of};
use crate::gateway::Setup;
use crate::model::refusal::{Code, Refusal};
use crate::ops::agent::calls::{CallerKind, Context};
use crate::store::Store;

const MAX_FORM_BYTES: usize = 64 * 1024;
const ASSETS: [(&str, &str, &str); 3] = [
    ("/assets/style.css", "text/css; charset=utf-8", include_str!("assets/style.css")),
    ("/assets/live.js", "text/javascript; charset=utf-8", include_str!("assets/live.js")),
    ("/assets/icon.svg", "image/svg+xml", include_str!("assets/icon.svg")),
];

pub struct Dashboard {
    sessions: Arc<Sessions>,
    chain: Arc<chain::Checks>,
}

/// One request of someone who is logged in.
struct Visit<'a> {
    context: &'a Context,
    session: Session,
    chain: Arc<chain::Checks>,
    /// The path and query, to come back to after a form.
    here: String,
    query: Form,
}

impl Dashboard {
    /// On loopback, it also gives the token of its login link.
    pub fn new(address: SocketAddr) -> Result<(Self, Option<String>), getrandom::Error> {
        let link = address.ip().is_loopback().then(sessions::random).transpose()?;
        let sessions = Arc::new(Sessions::new(address.port(), link.as_deref()));
        Ok((Self { sessions, chain: Arc::default() }, link))
    }

    pub async fn answer(
        &self,
        request: Request<Incoming>,
        context: Result<Context, Refusal>,
    ) -> Response<Bytes> {
        let (head, body) = request.into_parts();
        let mut response = self.route(head, body, context).await.unwrap_or_else(|refusal| {
            html(status_of(&refusal), layout::trouble(&refusal.message()))
        });
        guard::harden(response.headers_mut());
        response
    }

    async fn route(
        &self,
        head: Parts,
        body: Incoming,
        context: Result<Context, Refusal>,
    ) -> Result<Response<Bytes>, Refusal> {
        let form =
            Form::parse(&String::from_utf8_lossy(&http_server::read(body, MAX_FORM_BYTES).await?));
        if let Some((_, content_type, content)) =
            ASSETS.iter().find(|(path, ..)| *path == head.uri.path())
        {
            return Ok(respond(StatusCode::OK, content_type, *content));
        }
        // Whoever asks is not known yet, so the cause is not for them.
        let context = context.map_err(|_| {
            Refusal::new(
                Code::StoreUnavailable,
                "The config or the ledger cannot be read",
                "Run `continuum doctor`.",
            )
        })?;
        let is_https = guard::check(&head, &context.policy)?;
        let query = Form::parse(head.uri.query().unwrap_or_default());
        let here = head.uri.path_and_query().map_or("/", |it| it.as_str()).to_owned();
        let is_post = head.method == Method::POST;
        if head.uri.path() == "/login" {
            let cookie = match is_post {
                true => self.sessions.log_in(form.get("token"), &context.policy, is_https),
                false => self.sessions.follow_link(query.get("token"), is_https),
            };
            let is_attempt = is_post || !query.get("token").is_empty();
            let refused = || html(StatusCode::UNAUTHORIZED, layout::login(form.back(), is_attempt));
            return Ok(cookie.map_or_else(refused, |cookie| redirect(form.back(), Some(cookie))));
        }
        let Some(session) = self.sessions.find(&head, &context.policy) else {
            return Ok(html(
                StatusCode::UNAUTHORIZED,
                layout::login(if is_post { form.back() } else { &here }, false),
            ));
        };
        if is_post {
            session.check_csrf(form.get("csrf"))?;
            if head.uri.path() == "/logout" {
                return Ok(redirect("/", Some(self.sessions.log_out(&session))));
            }
        }

        let (sessions, chain) = (self.sessions.clone(), self.chain.clone());
        let work = move |context: &Context| {
            let segments = head.uri.path().split('/').filter(|it| !it.is_empty());
            let segments =
                Vec::from_iter(segments.map(|it| percent_decode_str(it).decode_utf8_lossy()));
            let path = Vec::from_iter(segments.iter().map(AsRef::as_ref));
            let visit = Visit { context, session, chain, here, query };
            if !is_post {
                return Ok(html(StatusCode::OK, pages::show(&visit, &path)?));
            }
            sessions.flash(&visit.session, forms::submit(&visit, &path, &form)?);
            Ok(redirect(form.back(), None))
        };
        Context { seat: CallerKind::Person, ..context }.work(work).await
    }
}

fn html(status: StatusCode, page: maud::Markup) -> Response<Bytes> {
    respond(status, "text/html; charset=utf-8", page.into_string())
}

fn redirect(to: &str, cookie: Option<HeaderValue>) -> Response<Bytes> {
    let mut response = respond(StatusCode::SEE_OTHER, "text/plain", "");
    let headers = response.headers_mut();
    headers.insert(
        header::LOCATION,
        HeaderValue::try_from(to).unwrap_or(HeaderValue::from_static("/")),
    );
    headers.extend(cookie.map(|cookie| (header::SET_COOKIE, cookie)));
    response
}

fn not_found(what: &str) -> Refusal {
    Refusal::new(Code::NotFound, format!("There is no such {what}."), "")
}

/// The dashboard on a gateway's admin port.
pub struct OnGateway {
    pub dashboard: Dashboard,
    pub store: Arc<Store>,
    pub program: String,
}

impl OnGateway {
    pub fn answer<'a>(
        &'a self,
        request: Request<Incoming>,
        setup: &'a Setup,
    ) -> Pin<Box<dyn Future<Output = Response<Bytes>> + Send + 'a>> {
        let context = Context {
            store: self.store.clone(),
            policy: setup.policy.clone(),
            workspace: setup.workspace.clone(),
            program: self.program.clone(),
            seat: CallerKind::Person,
        };
        Box::pin(self.dashboard.answer(request, Ok(context)))
    }
}
