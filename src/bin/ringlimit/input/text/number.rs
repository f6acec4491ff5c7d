//! Numbers, read exactly: a float cannot hold epoch nanoseconds, and floors 0.29 s to 289 ms.

const FRACTION_DIGITS: usize = 9;

/// A number that is not negative, floored to billionths.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Decimal {
    pub whole: u64,
    pub billionths: u32,
}

/// What the comma in `1,234` means. In any other number, the comma's position shows what it means.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Comma {
    #[default]
    Thousands,
    DecimalMark,
}

impl Decimal {
    #[inline]
    pub fn read(text: &[u8], comma: Comma) -> Option<Self> {
        Self::plain(text).or_else(|| Self::respelled(text, comma))
    }

    /// Digits, and perhaps a point and more digits.
    #[inline(always)]
    pub fn plain(text: &[u8]) -> Option<Self> {
        let text = str::from_utf8(text).ok()?;
        let (whole, fraction) = text.split_at(
            text.bytes()
                .position(|byte| byte == b'.')
                .unwrap_or(text.len()),
        );
        let whole = whole.parse().ok().filter(|_| !whole.starts_with('+'))?;
        let billionths = match fraction.get(1..) {
            None | Some("") => 0,
            Some(digits) if is_digits(digits) => {
                let kept = &digits[..digits.len().min(FRACTION_DIGITS)];
                kept.parse::<u32>().ok()? * 10_u32.pow((FRACTION_DIGITS - kept.len()) as u32)
            }
            Some(_) => return None,
        };
        Some(Self { whole, billionths })
    }

    pub fn to_u32(self) -> Option<u32> {
        self.whole.try_into().ok().filter(|_| self.billionths == 0)
    }

    /// With an exponent, a decimal comma or grouped digits.
    #[cold]
    fn respelled(text: &[u8], comma: Comma) -> Option<Self> {
        let text = str::from_utf8(text).ok()?;
        let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
        let exponent: i8 = exponent.parse().ok()?;
        let (whole, fraction) = split_mantissa(mantissa, comma)?;

        // Pad with zeros on both sides, so that the point has room to move.
        let zeros = "0".repeat(exponent.unsigned_abs().into());
        let digits = format!("{zeros}{whole}{fraction}{zeros}");
        let point = (zeros.len() + whole.len()).checked_add_signed(exponent.into())?;
        let (whole, fraction) = digits.split_at(point);
        let whole = whole.trim_start_matches('0');
        Self::plain(format!("{whole:0>1}.{fraction}").as_bytes())
    }
}

/// The digits before and after the decimal mark.
fn split_mantissa(text: &str, comma: Comma) -> Option<(String, &str)> {
    let as_whole = ungrouped(text).map(|whole| (whole, ""));
    let as_fraction = text.rfind(['.', ',']).and_then(|at| {
        let (whole, mark, fraction) = (&text[..at], &text[at..=at], &text[at + 1..]);
        let is_decimal = !whole.contains(mark) && is_digits(fraction);
        Some((ungrouped(whole).filter(|_| is_decimal)?, fraction))
    });
    if comma == Comma::Thousands && text.contains(',') {
        as_whole.or(as_fraction)
    } else {
        as_fraction.or(as_whole)
    }
}

/// Digits that are plain, or in groups of three with one kind of mark between them.
fn ungrouped(text: &str) -> Option<String> {
    let Some(mark) = text.chars().find(|character| !character.is_ascii_digit()) else {
        return is_digits(text).then(|| text.to_owned());
    };
    let is_group = |(index, group): (usize, &str)| match index {
        0 => is_digits(group) && group.len() <= 3 && !group.starts_with('0'),
        _ => is_digits(group) && group.len() == 3,
    };
    let is_grouped =
        ",.' \u{a0}\u{202f}".contains(mark) && text.split(mark).enumerate().all(is_group);
    is_grouped.then(|| text.replace(mark, ""))
}

fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}
