//! Keeps track of who is logged in. Sessions live in memory, and end with the process.
//!
//! A person logs in either with an operator's token from the config, or with the login link that a
//! dashboard on loopback prints when it starts. The link is anonymous, so it cannot approve requests.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use http::{HeaderMap, HeaderValue, header};

use crate::model::digest::{Digest, PartsHasher};
use crate::model::ids::OperatorName;
use crate::policy::Policy;
use crate::policy::access::agents::Token;

const SESSION_LIFETIME: Duration = Duration::from_secs(12 * 3600);
/// At this many sessions, a new login ends the oldest.
const MAX_SESSIONS: usize = 1024;
/// The header with which `live.js` marks its background refreshes. They leave the flash message in
/// place, so that the person sees it on the next page that they load.
const LIVE_HEADER: &str = "continuum-live";

/// A message that says how a form went. It is shown once, on the next page.
pub enum Flash {
    Success(String),
    Failure(String),
}

/// Returns 24 random bytes in hex, for a cookie or the login link.
pub fn random_secret() -> Result<String, getrandom::Error> {
    let mut bytes = [0; 24];
    getrandom::fill(&mut bytes)?;
    Ok(hex::encode(bytes))
}

/// All the sessions of one dashboard.
pub struct Sessions {
    /// The name includes the port, because a browser sends a host's cookies to all of its ports.
    cookie_name: String,
    link_token: Option<Token>,
    /// The key is the digest of the session's cookie.
    by_id: Mutex<HashMap<Digest, StoredSession>>,
}

struct StoredSession {
    /// `None` for a person who logged in with the link.
    operator_token: Option<Token>,
    started_at: Instant,
    flash: Option<Flash>,
}

/// A session, as one request sees it.
pub struct BrowserSession {
    id: Digest,
    /// `None` for a person who logged in with the link.
    operator: Option<(OperatorName, Token)>,
    pub flash: Option<Flash>,
}

impl BrowserSession {
    /// Returns the token that every form of this session must carry. It is derived from the
    /// cookie, which another site cannot read.
    pub fn csrf_token(&self) -> String {
        PartsHasher::new("csrf").add(self.id.0).finish().to_string()
    }

    /// Compares `given` with this session's CSRF token, in constant time.
    pub fn is_csrf_token(&self, given: &str) -> bool {
        let given = Token::of(given.as_bytes());
        let expected = Token::of(self.csrf_token().as_bytes());
        given.zip(expected).is_some_and(|(given, expected)| given.matches(expected))
    }

    pub fn operator_name(&self) -> Option<OperatorName> {
        self.operator.as_ref().map(|(name, _)| name.clone())
    }

    pub fn operator_token(&self) -> Option<Token> {
        self.operator.as_ref().map(|(_, token)| *token)
    }
}

impl Sessions {
    pub fn new(port: u16, link_token: Option<&str>) -> Self {
        Self {
            cookie_name: format!("continuum_{port}"),
            link_token: link_token.and_then(|token| Token::of(token.as_bytes())),
            by_id: Mutex::default(),
        }
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<Digest, StoredSession>> {
        self.by_id.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Starts a session if `given` is the login link's token, and returns the cookie to set.
    /// An operator's token is not accepted here, because URLs end up in logs and histories.
    pub fn follow_link(&self, given: &str, is_https: bool) -> Option<HeaderValue> {
        if !self.link_token?.matches(Token::of(given.as_bytes())?) {
            return None;
        }
        self.start(None, is_https)
    }

    /// Starts a session if `given` is an operator's token or the link's, and returns the cookie to set.
    pub fn log_in(&self, given: &str, policy: &Policy, is_https: bool) -> Option<HeaderValue> {
        match Token::of(given.as_bytes()).filter(|token| policy.operator(*token).is_some()) {
            Some(token) => self.start(Some(token), is_https),
            None => self.follow_link(given, is_https),
        }
    }

    fn start(&self, operator_token: Option<Token>, is_https: bool) -> Option<HeaderValue> {
        let secret = random_secret().ok()?;
        let mut sessions = self.lock();
        if sessions.len() >= MAX_SESSIONS {
            let (&oldest, _) = sessions.iter().min_by_key(|(_, session)| session.started_at)?;
            sessions.remove(&oldest);
        }
        let session = StoredSession { operator_token, started_at: Instant::now(), flash: None };
        sessions.insert(Digest::of(secret.as_bytes()), session);
        let secure = if is_https { "; Secure" } else { "" };
        let cookie =
            format!("{}={secret}; Path=/; HttpOnly; SameSite=Lax{secure}", self.cookie_name);
        cookie.try_into().ok()
    }

    /// Returns the session that a request's cookie names, and takes its flash message.
    ///
    /// An operator's token is checked again each time, so removing it from the config logs them out.
    pub fn find(&self, headers: &HeaderMap, policy: &Policy) -> Option<BrowserSession> {
        let id = Digest::of(self.cookie_value(headers)?.as_bytes());
        let mut sessions = self.lock();
        let stored = sessions.get_mut(&id)?;
        if stored.started_at.elapsed() >= SESSION_LIFETIME {
            return None;
        }
        let operator = match stored.operator_token {
            Some(token) => Some((policy.operator(token)?.name.clone(), token)),
            None => None,
        };
        let flash = stored.flash.take_if(|_| !headers.contains_key(LIVE_HEADER));
        Some(BrowserSession { id, operator, flash })
    }

    fn cookie_value<'a>(&self, headers: &'a HeaderMap) -> Option<&'a str> {
        headers
            .get_all(header::COOKIE)
            .iter()
            .filter_map(|value| value.to_str().ok())
            .flat_map(|cookies| cookies.split(';'))
            .filter_map(|cookie| cookie.trim().split_once('='))
            .find_map(|(name, value)| (name == self.cookie_name).then_some(value))
    }

    /// Keeps a message for the next page that this session loads.
    pub fn set_flash(&self, session: &BrowserSession, flash: Flash) {
        if let Some(stored) = self.lock().get_mut(&session.id) {
            stored.flash = Some(flash);
        }
    }

    /// Ends a session, and returns the `Set-Cookie` value that clears its cookie.
    pub fn log_out(&self, session: &BrowserSession) -> HeaderValue {
        self.lock().remove(&session.id);
        format!("{}=; Path=/; Max-Age=0", self.cookie_name)
            .try_into()
            .unwrap_or(HeaderValue::from_static(""))
    }
}
