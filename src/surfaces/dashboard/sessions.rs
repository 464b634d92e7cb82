//! Who is logged in. Sessions live in memory, and end with the process.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use http::request::Parts;
use http::{HeaderValue, header};

use crate::model::digest::{Digest, Parts as Hashed};
use crate::model::ids::OperatorName;
use crate::model::refusal::{Code, Refusal};
use crate::policy::Policy;
use crate::policy::access::agents::Token;

const LIFETIME: Duration = Duration::from_secs(12 * 3600);
const MAX_SESSIONS: usize = 1024;
/// The page's own refreshes send it, and leave a message for the next real visit.
const LIVE_HEADER: &str = "continuum-live";

/// What came of a form: done, or not.
pub type Flash = Result<String, String>;

pub fn random() -> Result<String, getrandom::Error> {
    let mut bytes = [0; 24];
    getrandom::fill(&mut bytes).map(|()| hex::encode(bytes))
}

pub struct Sessions {
    /// A browser sends a host's cookies to all of its ports, so each dashboard has a name of its own.
    cookie: String,
    link: Option<Token>,
    /// By the digests of their cookies.
    open: Mutex<HashMap<Digest, Kept>>,
}

struct Kept {
    /// `None` for whoever followed the link.
    token: Option<Token>,
    since: Instant,
    flash: Option<Flash>,
}

pub struct Session {
    id: Digest,
    pub operator: Option<(OperatorName, Token)>,
    pub flash: Option<Flash>,
}

impl Session {
    pub fn csrf(&self) -> String {
        Hashed::new("csrf").add(self.id.0).finish().to_string()
    }

    pub fn check_csrf(&self, given: &str) -> Result<(), Refusal> {
        let is_same = Token::of(given.as_bytes())
            .zip(Token::of(self.csrf().as_bytes()))
            .is_some_and(|(a, b)| a.is(b));
        is_same.then_some(()).ok_or_else(|| {
            Refusal::new(
                Code::RequestDenied,
                "The form is not from this login",
                "Nothing was changed. Load the page again.",
            )
        })
    }

    pub fn name(&self) -> Option<OperatorName> {
        self.operator.as_ref().map(|(name, _)| name.clone())
    }
}

impl Sessions {
    pub fn new(port: u16, link: Option<&str>) -> Self {
        let link = link.and_then(|token| Token::of(token.as_bytes()));
        Self { cookie: format!("continuum_{port}"), link, open: Mutex::default() }
    }

    fn open(&self) -> MutexGuard<'_, HashMap<Digest, Kept>> {
        self.open.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Gives the cookie to set. An operator's token is never taken from a URL.
    pub fn follow_link(&self, given: &str, is_https: bool) -> Option<HeaderValue> {
        self.link?.is(Token::of(given.as_bytes())?).then(|| self.begin(None, is_https))?
    }

    pub fn log_in(&self, given: &str, policy: &Policy, is_https: bool) -> Option<HeaderValue> {
        match Token::of(given.as_bytes()).filter(|token| policy.operator(*token).is_some()) {
            Some(token) => self.begin(Some(token), is_https),
            None => self.follow_link(given, is_https),
        }
    }

    fn begin(&self, token: Option<Token>, is_https: bool) -> Option<HeaderValue> {
        let (secret, mut open) = (random().ok()?, self.open());
        if open.len() >= MAX_SESSIONS {
            let oldest = open.iter().min_by_key(|(_, it)| it.since).map(|(id, _)| *id)?;
            open.remove(&oldest);
        }
        open.insert(
            Digest::of(secret.as_bytes()),
            Kept { token, since: Instant::now(), flash: None },
        );
        let secure = if is_https { "; Secure" } else { "" };
        format!("{}={secret}; Path=/; HttpOnly; SameSite=Lax{secure}", self.cookie).try_into().ok()
    }

    /// An operator whose token has left the config is logged out by that.
    pub fn find(&self, head: &Parts, policy: &Policy) -> Option<Session> {
        let cookies = head.headers.get_all(header::COOKIE).iter().filter_map(|it| it.to_str().ok());
        let mut cookies =
            cookies.flat_map(|it| it.split(';')).filter_map(|it| it.trim().split_once('='));
        let id = Digest::of(cookies.find(|(name, _)| *name == self.cookie)?.1.as_bytes());
        let mut open = self.open();
        let kept = open.get_mut(&id).filter(|it| it.since.elapsed() < LIFETIME)?;
        let operator = match kept.token {
            Some(token) => Some((policy.operator(token)?.name.clone(), token)),
            None => None,
        };
        Some(Session {
            id,
            operator,
            flash: kept.flash.take_if(|_| !head.headers.contains_key(LIVE_HEADER)),
        })
    }

    pub fn flash(&self, session: &Session, flash: Flash) {
        self.open().entry(session.id).and_modify(|it| it.flash = Some(flash));
    }

    pub fn log_out(&self, session: &Session) -> HeaderValue {
        self.open().remove(&session.id);
        format!("{}=; Path=/; Max-Age=0", self.cookie)
            .try_into()
            .unwrap_or(HeaderValue::from_static(""))
    }
}
