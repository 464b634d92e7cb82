//! The promises that a schedule checks, and the rules that the tests remove to break them.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BrokenPromise {
    /// The card was charged twice.
    Duplicate,
    /// The ledger lets the key be sent, though the card was charged.
    FreedThoughPerformed,
    /// The ledger or a client believes in a charge that was not made, or not as that client asked.
    Swallowed,
    /// A gateway heard of a success, and the ledger does not have it or has dropped it.
    LostSuccess,
    /// With every fault over, the charge still cannot be made.
    DeadEnd,
}

/// A safety rule that a test takes away, to show that the simulation would notice its loss.
///
/// Most are removed by hiding from the real code the fact that the rule rests on. The deadline and
/// the new key are removed by having the sender ignore its permit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RemovedRule {
    /// An attempt is judged by the timeouts recorded at its dispatch, not by today's config.
    RecordOfDispatch,
    /// A request is not written once its deadline has passed.
    WriteDeadline,
    /// An attempt that nobody will settle becomes unknown.
    Lapse,
    /// A success completes the action, even if it is an earlier attempt's.
    LateSuccess,
    /// Only the current attempt's failure frees the key.
    CurrentAttemptOnly,
    /// A resend is the very request that was first sent.
    ResendIsIdentical,
    /// A resend is over before the upstream can forget its idempotency key.
    ResendWindow,
    /// A resend that fails says nothing of the attempt before it.
    ResendNeverFrees,
    /// A verdict counts only for the attempt that was looked at.
    VerdictNamesAttempt,
    /// "Not occurred" counts only once the upstream can no longer act.
    VerdictWaits,
    /// An attempt after a failure takes a new idempotency key.
    NewKeyAfterFailure,
}
