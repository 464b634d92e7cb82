//! A rule's rate limit. `"100/s"` lets a burst of 100 requests through at once, and after that one
//! request each hundredth of a second.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use super::ids::AgentName;
use super::mistake::Mistake;

const MAX_PERIOD: Duration = Duration::from_secs(366 * 24 * 3600);

/// At most `count` requests in each `period`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rate {
    count: u32,
    period: Duration,
}

impl Rate {
    /// Parses a rate such as `10/s`, `600/min` or `50/10m`. The period can be up to a year.
    pub fn parse(text: &str) -> Result<Self, Mistake> {
        let read = || {
            let (count, period) = text.split_once('/')?;
            let period = period.trim().to_lowercase();
            let period = humantime::parse_duration(&period)
                .or_else(|_| humantime::parse_duration(&format!("1{period}")));
            Some(Self {
                count: count.trim().parse().ok().filter(|count| *count > 0)?,
                period: period.ok().filter(|period| !period.is_zero() && *period <= MAX_PERIOD)?,
            })
        };
        read().ok_or_else(|| {
            Mistake::new(
                format!("`{text}` is not a rate"),
                "write it like \"10/s\", \"600/min\" or \"50/10m\"",
            )
        })
    }

    pub fn period(self) -> Duration {
        self.period
    }

    /// Counts a request at `now` if it is within the rate, by the generic cell rate algorithm, or
    /// else returns how long it must wait. A `sharer` is also held to its [share](super::share).
    pub fn admit(
        self,
        used: &mut RateUse,
        sharer: Option<&AgentName>,
        now: Duration,
    ) -> Result<(), Duration> {
        let interval = self.period / self.count;
        let backlog = used.rested_at.saturating_sub(now);
        let own_part = sharer.and_then(|agent| used.parts.get(agent)).copied().unwrap_or(0.0);
        // This is `own + interval <= period - backlog`, where `own` is `own_part * backlog`.
        let room = self.period - interval;
        let max_backlog = if own_part > 0.0 { room.div_f64(1.0 + own_part) } else { room };
        if backlog > max_backlog {
            return Err(backlog - max_backlog);
        }
        used.rested_at = now + backlog + interval;
        if let Some(agent) = sharer {
            let kept = backlog.div_duration_f64((backlog + interval).max(Duration::from_nanos(1)));
            used.parts.values_mut().for_each(|part| *part *= kept);
            *used.parts.entry(agent.clone()).or_default() += 1.0 - kept;
        }
        Ok(())
    }
}

/// How much of a rate is in use.
#[derive(Default)]
pub struct RateUse {
    /// When all earlier requests will have stopped counting.
    rested_at: Duration,
    /// The fraction of the requests that still count which each agent sent.
    parts: BTreeMap<AgentName, f64>,
}

impl RateUse {
    pub fn is_rested(&self, now: Duration) -> bool {
        self.rested_at <= now
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.count, humantime::format_duration(self.period))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_passes_and_then_requests_are_spaced() {
        let rate = Rate::parse(" 3 / Minute").unwrap();
        let mut used = RateUse::default();
        let waits = [100, 100, 100, 100, 115, 120, 120, 900, 900, 900, 900].map(|now| {
            rate.admit(&mut used, None, Duration::from_secs(now))
                .err()
                .map_or(0, |wait| wait.as_secs())
        });
        assert_eq!(waits, [0, 0, 0, 20, 5, 0, 20, 0, 0, 0, 20]);
    }

    #[test]
    fn a_looping_agent_gets_what_its_neighbour_leaves_and_the_rate_holds() {
        let rate = Rate::parse("20/s").unwrap();
        let [looping, calm] = ["looping", "calm"].map(|name| name.parse().unwrap());
        let mut used = RateUse::default();
        let mut passed = 0;
        for millisecond in 0..60_000 {
            let now = Duration::from_millis(millisecond);
            passed += u32::from(rate.admit(&mut used, Some(&looping), now).is_ok());
            if millisecond % 125 == 124 {
                assert_eq!(rate.admit(&mut used, Some(&calm), now), Ok(()), "at {now:?}");
                passed += 1;
            }
        }
        assert!((1200..=1220).contains(&passed), "{passed}");
    }
}
