//! What the simulation of launches checks, and the rules that it can remove.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BrokenPromise {
    /// An email that the task meant once was sent twice.
    Duplicate,
    /// The agent finished, and an email or its last write had not been performed.
    Swallowed,
    /// The agent was given a broken reply, or the reply to another question or account.
    WrongAnswer,
    /// A launch asked one question twice, and was given the same reply.
    SameReplyTwice,
    /// A launch was given a recorded read that its own write, or its checkpoint, had outdated.
    StaleRead,
    /// Only the agent was killed and its prompt is stable, yet a call was paid for twice.
    ModelAskedAgain,
    /// A request was held although the ledger had what it needed to tell.
    NeedlessHold,
    SilentDivergence,
    /// The run has closed, and a reply is still stored.
    Leftover,
    /// The faults have stopped, and the task cannot be finished.
    DeadEnd,
}

pub type Checked = Result<(), BrokenPromise>;

pub fn promise(is_kept: bool, otherwise: BrokenPromise) -> Checked {
    if is_kept { Ok(()) } else { Err(otherwise) }
}

/// A rule is removed by hiding the fact that it depends on, by a config that undoes it, or by a
/// gateway that ignores it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RemovedRule {
    // The rules of recording.
    CountOfReplies,
    AccountInName,
    HangUpIsNotGiven,
    RecordingsGoWithRun,
    RestOfReplyIsRead,
    OnlyWholeReplies,
    EffectWaitsForReply,
    NothingMaskedByGuess,
    ReadsStopWhenLive,
    ModelCallsGoOnWhenLive,
    DivergenceIsLogged,
    Supersession,
    StuckRecordingsAreDropped,
    OlderRecordingsAreKept,
    CheckpointedReplaysOnlyModel,

    // The rules of possible repeats.
    PossibleRepeatsAreHeld,
    OnlySameFieldsMustAgree,
    SameFieldsMustAgree,
    EffectCountsWithinItsTime,
    SuccessEndsCounting,
    RunningLaunchDoesNotCount,
    RepeatEndsCounting,
    SameAsCountsAsRepeat,
    ReplayIsNoDefault,
    CheckpointEndsCounting,
    OnlyHitsOnSendersRecordings,
    NoHitMeansAllCount,
    BranchesVoidTheProof,
}
