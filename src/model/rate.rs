//! A rule's rate limit. `"100/s"` lets a burst of 100 requests through at once, and after that one
//! request each hundredth of a second.

use std::fmt;
use std::time::Duration;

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

    /// Decides whether a request at `now` is within the rate, by the generic cell rate algorithm.
    ///
    /// The caller keeps one value, `rested_at`: the time at which all earlier requests will have
    /// stopped counting, on the same clock as `now`. Returns the new `rested_at` if the request may
    /// go, or else how long the request must wait.
    pub fn admit(self, rested_at: Duration, now: Duration) -> Result<Duration, Duration> {
        let next = rested_at.max(now) + self.period / self.count;
        if next <= now + self.period { Ok(next) } else { Err(next - now - self.period) }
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
        let mut rested_at = Duration::ZERO;
        let mut waits = Vec::new();
        for now in [100, 100, 100, 100, 115, 120, 120, 900, 900, 900, 900] {
            match rate.admit(rested_at, Duration::from_secs(now)) {
                Ok(next) => {
                    rested_at = next;
                    waits.push(0);
                }
                Err(wait) => waits.push(wait.as_secs()),
            }
        }
        assert_eq!(waits, [0, 0, 0, 20, 5, 0, 20, 0, 0, 0, 20]);
    }
}
