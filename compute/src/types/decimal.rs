//! Exact decimal numbers: an integer and a count of digits after the point.
//!
//! Every operation tries 128-bit arithmetic first and turns to big integers only when that overflows.

use std::cmp::Ordering;
use std::fmt;

use arrow_buffer::i256;
use num_bigint::{BigInt, Sign};
use serde::{Deserialize, Serialize};

const POWERS_OF_TEN: [i128; 39] = {
    let mut powers = [1; 39];
    let mut exponent = 1;
    while exponent < powers.len() {
        powers[exponent] = powers[exponent - 1] * 10;
        exponent += 1;
    }
    powers
};

/// What to do with digits that do not fit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rounding {
    /// To the nearest, and ties away from zero.
    HalfUp,
    TowardZero,
    Floor,
    Ceiling,
}

impl Rounding {
    /// What to add to a quotient that was cut toward zero and left a remainder.
    #[inline]
    fn adjustment(self, negative: bool, at_least_half: bool) -> i8 {
        let away = match self {
            Self::HalfUp => at_least_half,
            Self::TowardZero => false,
            Self::Floor => negative,
            Self::Ceiling => !negative,
        };
        i8::from(away) * if negative { -1 } else { 1 }
    }

    /// `None` when the divisor is zero.
    #[inline]
    pub(crate) fn divide(self, dividend: i128, divisor: i128) -> Option<i128> {
        let quotient = match (i64::try_from(dividend), i64::try_from(divisor)) {
            (Ok(dividend), Ok(divisor)) if divisor > 0 => i128::from(dividend / divisor),
            _ => dividend.checked_div(divisor)?,
        };
        let remainder = (dividend - quotient * divisor).unsigned_abs();
        if remainder == 0 {
            return Some(quotient);
        }
        let at_least_half = remainder >= divisor.unsigned_abs() - remainder;
        Some(quotient + i128::from(self.adjustment((dividend < 0) != (divisor < 0), at_least_half)))
    }

    fn divide_big(self, dividend: &BigInt, divisor: &BigInt) -> BigInt {
        let (quotient, remainder) = (dividend / divisor, dividend % divisor);
        if remainder.sign() == Sign::NoSign {
            return quotient;
        }
        let at_least_half = remainder.magnitude() * 2u8 >= *divisor.magnitude();
        quotient + self.adjustment(dividend.sign() != divisor.sign(), at_least_half)
    }
}

/// Equality and order are numeric: `1.0 == 1.00`.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Decimal {
    /// The unscaled integer, least significant word first. Words keep a `Value` free of `i256`'s alignment.
    words: [u64; 4],
    scale: u8,
}

impl Decimal {
    pub const MAX_PRECISION: u32 = 65;
    pub const MAX_SCALE: u8 = 30;
    /// The digits that intermediate results may have.
    pub const MAX_WORKING_PRECISION: u32 = 76;

    #[inline]
    pub fn new(unscaled: i256, scale: u8) -> Self {
        let (low, high) = unscaled.to_parts();
        Self { words: [low as u64, (low >> 64) as u64, high as u64, (high >> 64) as u64], scale }
    }

    #[inline]
    pub fn from_i128(unscaled: i128, scale: u8) -> Self {
        Self::new(i256::from_i128(unscaled), scale)
    }

    /// The greatest value of DECIMAL(`precision`, `scale`).
    pub fn max_value(precision: u32, scale: u8) -> Self {
        let limit = i256::from_i128(10).wrapping_pow(precision.min(Self::MAX_WORKING_PRECISION));
        Self::new(limit - i256::ONE, scale)
    }

    /// `None` beyond 10^38.
    #[inline]
    pub(crate) fn power_of_ten(exponent: u32) -> Option<i128> {
        POWERS_OF_TEN.get(exponent as usize).copied()
    }

    #[inline]
    pub fn unscaled(&self) -> i256 {
        let join = |low: u64, high: u64| u128::from(low) | (u128::from(high) << 64);
        i256::from_parts(
            join(self.words[0], self.words[1]),
            join(self.words[2], self.words[3]) as i128,
        )
    }

    #[inline]
    pub fn scale(&self) -> u8 {
        self.scale
    }

    pub fn is_zero(&self) -> bool {
        self.words == [0; 4]
    }

    pub fn is_negative(&self) -> bool {
        (self.words[3] as i64) < 0
    }

    /// The precision of the smallest DECIMAL type of this scale that holds the value.
    pub fn precision(&self) -> u32 {
        let digits = match self.small() {
            Some(small) => small.unsigned_abs().checked_ilog10().unwrap_or(0) + 1,
            None => self.big().magnitude().to_string().len() as u32,
        };
        digits.max(self.scale.into())
    }

    /// Whether the unscaled integer has at most `precision` digits.
    #[inline]
    pub fn fits(&self, precision: u32) -> bool {
        match (self.small(), Self::power_of_ten(precision)) {
            (Some(small), Some(limit)) => small.unsigned_abs() < limit.unsigned_abs(),
            (Some(_), None) => true,
            (None, _) => self.abs().unscaled() <= Self::max_value(precision, 0).unscaled(),
        }
    }

    #[inline]
    fn small(&self) -> Option<i128> {
        self.unscaled().to_i128()
    }

    /// The unscaled integer with `extra` more digits, if 128 bits hold it.
    #[inline]
    fn small_shifted(&self, extra: u8) -> Option<i128> {
        if extra == 0 {
            self.small()
        } else {
            self.small()?.checked_mul(Self::power_of_ten(extra.into())?)
        }
    }

    fn big(&self) -> BigInt {
        BigInt::from_signed_bytes_le(&self.unscaled().to_le_bytes())
    }

    fn big_shifted(&self, extra: u32) -> BigInt {
        self.big() * BigInt::from(10).pow(extra)
    }

    fn from_big(big: &BigInt, scale: u8) -> Option<Self> {
        let bytes = big.to_signed_bytes_le();
        let mut extended = [if big.sign() == Sign::Minus { 0xff } else { 0 }; 32];
        extended.get_mut(..bytes.len())?.copy_from_slice(&bytes);
        (big.bits() < 255).then(|| Self::new(i256::from_le_bytes(extended), scale))
    }

    pub fn negated(&self) -> Self {
        Self::new(self.unscaled().wrapping_neg(), self.scale)
    }

    pub fn abs(&self) -> Self {
        if self.is_negative() { self.negated() } else { *self }
    }

    /// Rounds half away from zero. `None` on overflow, as in every operation here.
    pub fn rescale(&self, scale: u8) -> Option<Self> {
        self.round(scale, Rounding::HalfUp)
    }

    pub fn round(&self, scale: u8, rounding: Rounding) -> Option<Self> {
        match scale.cmp(&self.scale) {
            Ordering::Equal => Some(*self),
            Ordering::Greater => match self.small_shifted(scale - self.scale) {
                Some(small) => Some(Self::from_i128(small, scale)),
                None => Self::from_big(&self.big_shifted((scale - self.scale).into()), scale),
            },
            Ordering::Less => self.drop_digits((self.scale - scale).into(), scale, rounding),
        }
    }

    fn drop_digits(&self, digits: u32, scale: u8, rounding: Rounding) -> Option<Self> {
        match (self.small(), Self::power_of_ten(digits)) {
            (Some(small), Some(divisor)) => {
                Some(Self::from_i128(rounding.divide(small, divisor)?, scale))
            }
            _ => Self::from_big(
                &rounding.divide_big(&self.big(), &BigInt::from(10).pow(digits)),
                scale,
            ),
        }
    }

    /// Rounds to a whole multiple of 10^`zeros`.
    pub fn round_to_tens(&self, zeros: u8, rounding: Rounding) -> Option<Self> {
        let leading = self.drop_digits(u32::from(self.scale) + u32::from(zeros), 0, rounding)?;
        Some(Self { scale: 0, ..leading.rescale(zeros)? })
    }

    /// The nearest integer by `rounding`, saturating.
    pub fn to_i128(&self, rounding: Rounding) -> i128 {
        let limit = if self.is_negative() { i128::MIN } else { i128::MAX };
        self.round(0, rounding).and_then(|whole| whole.small()).unwrap_or(limit)
    }

    pub fn checked_add(&self, other: &Self) -> Option<Self> {
        let scale = self.scale.max(other.scale);
        let sum = self.rescale(scale)?.unscaled().checked_add(other.rescale(scale)?.unscaled())?;
        Some(Self::new(sum, scale))
    }

    pub fn checked_sub(&self, other: &Self) -> Option<Self> {
        self.checked_add(&other.negated())
    }

    pub fn checked_mul(&self, other: &Self) -> Option<Self> {
        self.multiply(other, self.scale.checked_add(other.scale)?)
    }

    /// The product, rounded to `scale`.
    pub fn multiply(&self, other: &Self, scale: u8) -> Option<Self> {
        let exact_scale = self.scale.checked_add(other.scale)?;
        match self.unscaled().checked_mul(other.unscaled()) {
            Some(product) => Self::new(product, exact_scale).rescale(scale),
            None => {
                let divisor = BigInt::from(10).pow(exact_scale.checked_sub(scale)?.into());
                Self::from_big(
                    &Rounding::HalfUp.divide_big(&(self.big() * other.big()), &divisor),
                    scale,
                )
            }
        }
    }

    /// The quotient, rounded half away from zero to `scale`. `None` also when `other` is zero.
    pub fn checked_div(&self, other: &Self, scale: u8) -> Option<Self> {
        self.divide(other, scale, Rounding::HalfUp)
    }

    pub fn divide(&self, other: &Self, scale: u8, rounding: Rounding) -> Option<Self> {
        if other.is_zero() {
            return None;
        }
        let shift = i32::from(scale) + i32::from(other.scale) - i32::from(self.scale);
        let (up, down) = (u8::try_from(shift.max(0)).ok()?, u8::try_from((-shift).max(0)).ok()?);
        if let (Some(dividend), Some(divisor)) = (self.small_shifted(up), other.small_shifted(down))
            && let Some(quotient) = rounding.divide(dividend, divisor)
        {
            return Some(Self::from_i128(quotient, scale));
        }
        Self::from_big(
            &rounding.divide_big(&self.big_shifted(up.into()), &other.big_shifted(down.into())),
            scale,
        )
    }

    /// The remainder, with the sign of `self`. `None` when `other` is zero.
    pub fn checked_rem(&self, other: &Self) -> Option<Self> {
        let scale = self.scale.max(other.scale);
        let (up, down) = (scale - self.scale, scale - other.scale);
        match (self.small_shifted(up), other.small_shifted(down)) {
            (Some(dividend), Some(divisor)) => {
                Some(Self::from_i128(dividend.checked_rem(divisor)?, scale))
            }
            _ if other.is_zero() => None,
            _ => Self::from_big(
                &(self.big_shifted(up.into()) % other.big_shifted(down.into())),
                scale,
            ),
        }
    }

    #[inline]
    pub fn to_f64(&self) -> f64 {
        match self.small() {
            // Both are exact doubles, so their quotient is correctly rounded.
            Some(small) if small.unsigned_abs() < 1 << 53 && self.scale <= 18 => {
                small as i64 as f64 / POWERS_OF_TEN[usize::from(self.scale)] as i64 as f64
            }
            _ => self.to_string().parse().unwrap_or_default(),
        }
    }

    /// The shortest decimal that reads back as `double`.
    pub fn from_f64(double: f64) -> Option<Self> {
        Self::parse(&format!("{double:e}"))
    }

    /// Reads `[sign]digits[.digits][e[sign]digits]`. Fraction digits beyond the working precision are cut.
    pub fn parse(text: &str) -> Option<Self> {
        let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
        let exponent = i64::from(exponent.parse::<i32>().ok()?);
        let unsigned = mantissa.strip_prefix(['-', '+']).unwrap_or(mantissa);
        let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
        let digits = || whole.bytes().chain(fraction.bytes());
        if digits().next().is_none() || !digits().all(|digit| digit.is_ascii_digit()) {
            return None;
        }
        let leading_zeros = digits().take_while(|digit| *digit == b'0').count();
        let significant = (whole.len() + fraction.len() - leading_zeros) as i64;
        let exact_scale = fraction.len() as i64 - exponent;
        let whole_digits = if significant == 0 { 0 } else { significant - exact_scale };
        let room = i64::from(Self::MAX_WORKING_PRECISION) - whole_digits.max(0);
        if room < 0 {
            return None;
        }
        let scale = exact_scale.clamp(0, room);
        let kept = (whole_digits + scale).max(0) as usize;
        let kept_digits = digits().skip(leading_zeros).chain(std::iter::repeat(b'0')).take(kept);
        let magnitude = if kept <= 38 {
            i256::from_i128(kept_digits.fold(0, |sum, digit| sum * 10 + i128::from(digit - b'0')))
        } else {
            kept_digits.fold(i256::ZERO, |sum, digit| {
                sum * i256::from(10) + i256::from(i64::from(digit - b'0'))
            })
        };
        Some(Self::new(if mantissa.starts_with('-') { -magnitude } else { magnitude }, scale as u8))
    }

    pub fn write_text(&self, out: &mut Vec<u8>) {
        let (mut buffer, wide) = (itoa::Buffer::new(), self.abs());
        let wide_digits;
        let digits = match wide.small() {
            Some(small) => buffer.format(small).as_bytes(),
            None => {
                wide_digits = wide.unscaled().to_string();
                wide_digits.as_bytes()
            }
        };
        if self.is_negative() {
            out.push(b'-');
        }
        let scale = usize::from(self.scale);
        let (whole, fraction) = digits.split_at(digits.len().saturating_sub(scale));
        out.extend_from_slice(if whole.is_empty() { b"0" } else { whole });
        if scale > 0 {
            out.push(b'.');
            out.resize(out.len() + scale - fraction.len(), b'0');
            out.extend_from_slice(fraction);
        }
    }
}

impl From<i64> for Decimal {
    fn from(int: i64) -> Self {
        Self::from_i128(int.into(), 0)
    }
}

impl From<u64> for Decimal {
    fn from(int: u64) -> Self {
        Self::from_i128(int.into(), 0)
    }
}

impl Ord for Decimal {
    fn cmp(&self, other: &Self) -> Ordering {
        if self.scale == other.scale {
            return self.unscaled().cmp(&other.unscaled());
        }
        let (up, down) =
            (other.scale.saturating_sub(self.scale), self.scale.saturating_sub(other.scale));
        match (self.small_shifted(up), other.small_shifted(down)) {
            (Some(left), Some(right)) => left.cmp(&right),
            _ => self.big_shifted(up.into()).cmp(&other.big_shifted(down.into())),
        }
    }
}

impl PartialOrd for Decimal {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Decimal {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Decimal {}

impl fmt::Display for Decimal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = Vec::new();
        self.write_text(&mut text);
        f.write_str(&String::from_utf8_lossy(&text))
    }
}

impl fmt::Debug for Decimal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
