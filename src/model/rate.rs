//! A rule's request rate: `"100/s"` lets 100 through at once, and then one each hundredth of a second.

use std::fmt;
use std::time::Duration;

use super::mistake::Mistake;

const MAX_PERIOD: Duration = Duration::from_secs(366 * 24 * 3600);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rate {
    count: u32,
    period: Duration,
}

impl Rate {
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

    /// `rested_at` is when the earlier requests stop counting, on the same clock as `now`. Gives its
    /// new value, or how long this request is too early.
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
        let (rate, seconds) = (Rate::parse(" 3 / Minute").unwrap(), Duration::from_secs);
        let mut rested_at = Duration::ZERO;
        let waits = [100, 100, 100, 100, 115, 120, 120, 900, 900, 900, 900].map(|now| {
            rate.admit(rested_at, seconds(now))
                .map(|next| rested_at = next)
                .err()
                .map_or(0, |it| it.as_secs())
        });
        assert_eq!(waits, [0, 0, 0, 20, 5, 0, 20, 0, 0, 0, 20]);
    }
}
