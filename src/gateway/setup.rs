//! Everything that is built from one version of the config.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use super::ca::CertificateAuthority;
use crate::ops::notify::Notifier;
use crate::ops::operator::reconcile::Prober;
use crate::ops::recovery::workspace::Workspace;
use crate::ops::watch::judge::Judge;
use crate::policy::Policy;
use crate::upstream::Upstreams;

/// A version of the config, ready for use. A reload builds a new `Setup`, and a request keeps the
/// one that it began with, so no request is judged by a mix of two versions.
pub struct Setup {
    pub policy: Arc<Policy>,
    pub upstreams: Arc<Upstreams>,
    pub prober: Arc<Prober>,
    pub notifier: Notifier,
    pub judge: Option<Arc<Judge>>,
    pub authority: CertificateAuthority,
    /// Access to files, confined to the paths that an agent may name.
    pub workspace: Workspace,
    /// The folder to which old events are pruned.
    pub archive: PathBuf,
    /// True if the config has changed since this was built, and the new version was refused.
    pub is_outdated: AtomicBool,
}
