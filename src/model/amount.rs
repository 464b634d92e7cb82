//! An exact amount that is never negative.
//!
//! This is a fixed-point number, because decimal types that float round a long sum without saying so.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// The most digits on each side of the point, for an amount that a request or a config states.
const DIGITS: usize = 18;
const SCALE: u128 = 10_u128.pow(DIGITS as u32);

/// An amount of money, of tokens or of effects. In JSON it is text, such as `"10.5"`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Amount(u128);

/// Why a text is not an amount. Each message follows a field's name.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadAmount {
    #[error("is negative")]
    Negative,
    #[error("is not a plain number, such as 10 or 10.50")]
    NotPlain,
    #[error("has more than {DIGITS} digits on one side of its point")]
    TooLong,
}

impl Amount {
    pub const ZERO: Self = Self(0);
    pub const ONE: Self = Self(SCALE);

    pub fn plus(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }

    /// Subtracts, and stops at zero.
    pub fn minus(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }

    pub fn percent(self, percent: u8) -> Self {
        Self((self.0 / 100).saturating_mul(percent.into()))
    }

    /// Returns roughly what share of `whole` this is, for drawing. Nothing is left of a zero `whole`.
    pub fn share_of(self, whole: Self) -> f64 {
        if whole == Self::ZERO { 1.0 } else { self.0 as f64 / whole.0 as f64 }
    }

    /// Reads digits with at most one point. A sum may be longer than any one amount.
    fn read(text: &str, max_whole_digits: usize) -> Result<Self, BadAmount> {
        let (whole, fraction) = text.split_once('.').unwrap_or((text, "0"));
        let is_digits = |part: &str| !part.is_empty() && part.bytes().all(|b| b.is_ascii_digit());
        if !is_digits(whole) || !is_digits(fraction) {
            return Err(if text.starts_with('-') {
                BadAmount::Negative
            } else {
                BadAmount::NotPlain
            });
        }
        let fraction = fraction.trim_end_matches('0');
        if whole.len() > max_whole_digits || fraction.len() > DIGITS {
            return Err(BadAmount::TooLong);
        }
        format!("{whole}{fraction:0<DIGITS$}").parse().map(Self).map_err(|_| BadAmount::TooLong)
    }
}

impl FromStr for Amount {
    type Err = BadAmount;

    fn from_str(text: &str) -> Result<Self, BadAmount> {
        Self::read(text, DIGITS)
    }
}

impl TryFrom<String> for Amount {
    type Error = BadAmount;

    fn try_from(text: String) -> Result<Self, BadAmount> {
        Self::read(&text, usize::MAX)
    }
}

impl From<u64> for Amount {
    fn from(count: u64) -> Self {
        Self(u128::from(count) * SCALE)
    }
}

impl From<Amount> for String {
    fn from(amount: Amount) -> Self {
        amount.to_string()
    }
}

impl std::iter::Sum for Amount {
    fn sum<I: Iterator<Item = Self>>(amounts: I) -> Self {
        amounts.fold(Self::ZERO, Self::plus)
    }
}

impl fmt::Display for Amount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (whole, fraction) = (self.0 / SCALE, self.0 % SCALE);
        if fraction == 0 {
            return write!(f, "{whole}");
        }
        write!(f, "{whole}.{}", format!("{fraction:0DIGITS$}").trim_end_matches('0'))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sums_are_exact_and_read_back() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..1000 {
            let cents: Vec<u64> = (0..20).map(|_| rng.u64(..10_u64.pow(17))).collect();
            let amount =
                |cents: u64| format!("{}.{:02}", cents / 100, cents % 100).parse::<Amount>();
            let sum: Amount = cents.iter().map(|cents| amount(*cents).unwrap()).sum();
            assert_eq!(Ok(sum), amount(cents.iter().sum()));
            assert_eq!(Amount::try_from(sum.to_string()), Ok(sum));
        }
        let most = Amount(u128::MAX).plus(Amount::ONE);
        assert_eq!(Amount::try_from(most.to_string()), Ok(most));
    }

    #[test]
    fn only_plain_digits_are_an_amount() {
        for text in
            ["", "-1", "-0", "+1", "1e3", ".5", "5.", "1,000", "1_0", "0x10", "NaN", "١", "1.2.3"]
        {
            assert!(text.parse::<Amount>().is_err(), "{text}");
        }
        assert_eq!("0.0000000000000000001".parse::<Amount>(), Err(BadAmount::TooLong));
        assert_eq!("1000000000000000000".parse::<Amount>(), Err(BadAmount::TooLong));
    }
}
