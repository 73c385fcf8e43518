//! jq's dates, which are those of the C library in UTC. A date is an array of the year, the month
//! from 0, the day, the hour, the minute, the second, the day of the week and the day of the year.

use jiff::Timestamp;
use jiff::civil::Date;
use jiff::fmt::strtime::{BrokenDownTime, Config, PosixCustom};
use jiff::tz::TimeZone;

use super::value::{Error, Fallible, Value};

const YEAR: usize = 0;
const MONTH: usize = 1;
const DAY: usize = 2;
const HOUR: usize = 3;
const MINUTE: usize = 4;
const SECOND: usize = 5;
const WEEKDAY: usize = 6;
const DAY_OF_YEAR: usize = 7;
type Fields = [i64; 8];
/// What jq gives for the day of the week and of the year, if the text does not tell them.
const NO_WEEKDAY: i64 = 8;
const NO_DAY_OF_YEAR: i64 = 367;

const MONTHS: &str =
    "January February March April May June July August September October November December";
const WEEKDAYS: &str = "Sunday Monday Tuesday Wednesday Thursday Friday Saturday";

fn out_of_range() -> Error {
    Error::str("the date is out of range")
}

fn fields_at(seconds: i64) -> Option<Fields> {
    let time = TimeZone::UTC.to_datetime(Timestamp::from_second(seconds).ok()?);
    Some([
        time.year().into(),
        i64::from(time.month()) - 1,
        time.day().into(),
        time.hour().into(),
        time.minute().into(),
        time.second().into(),
        time.weekday().to_sunday_zero_offset().into(),
        i64::from(time.day_of_year()) - 1,
    ])
}

/// The seconds since 1970. A field that is too large or too small carries into the next, so that
/// the 32nd of January is the first of February.
fn seconds_at(fields: &Fields) -> Option<i64> {
    let year = i16::try_from(fields[YEAR] + fields[MONTH].div_euclid(12)).ok()?;
    let month = Date::new(year, fields[MONTH].rem_euclid(12) as i8 + 1, 1).ok()?;
    let start = TimeZone::UTC.to_timestamp(month.into()).ok()?.as_second();
    let hours = (fields[DAY] - 1) * 24 + fields[HOUR];
    Some(start + (hours * 60 + fields[MINUTE]) * 60 + fields[SECOND])
}

fn array_of(fields: Fields) -> Vec<Value> {
    Vec::from(fields.map(|field| Value::from(field as isize)))
}

pub fn gmtime(value: &Value) -> Fallible {
    let seconds = value.as_number()?;
    let fields = fields_at(seconds as i64).ok_or_else(out_of_range)?;
    let mut date = array_of(fields);
    date[SECOND] = (fields[SECOND] as f64 + (seconds - seconds.floor())).into();
    Ok(date.into_iter().collect())
}

pub fn mktime(date: Value) -> Fallible<i64> {
    let mut fields: Fields = [1900, 0, 0, 0, 0, 0, 0, 0];
    for (field, element) in fields.iter_mut().zip(date.elements()?) {
        *field = (element.as_number()? as i32).into();
    }
    seconds_at(&fields).ok_or_else(out_of_range)
}

pub fn strftime(value: Value, format: Value) -> Fallible {
    let seconds = match value.number() {
        Some(seconds) => seconds as i64,
        None => mktime(value)?,
    };
    let time = Timestamp::from_second(seconds).map_err(|_| out_of_range())?;
    // jq's name for the zone, in `%Z`, is GMT.
    let zone = TimeZone::posix("GMT0").map_err(Error::str)?;
    let mut text = String::new();
    BrokenDownTime::from(&time.to_zoned(zone))
        .format_with_config(
            &Config::new().custom(PosixCustom::new()),
            format.text()?,
            &mut text,
        )
        .map_err(Error::str)?;
    Ok(text.into())
}

/// jiff's parser is not used, because it refuses `%Z`, an offset with a colon, and a date that
/// lacks some fields.
pub fn strptime(text: Value, format: Value) -> Fallible {
    let mut parser = Parser {
        rest: text.text()?,
        // jq gives these values for the fields that the format leaves out.
        fields: [1900, 0, 0, 0, 0, 0, NO_WEEKDAY, NO_DAY_OF_YEAR],
        has_date: false,
        has_12_hours: false,
        is_afternoon: false,
    };
    let is_read = parser.read(format.text()?).is_some();
    let rest = parser.rest;
    if !is_read || !rest.is_empty() && !rest.starts_with(is_space) {
        return Err(Error::str(format_args!(
            "{text} does not match the format {format}"
        )));
    }
    let mut date = array_of(parser.finish().ok_or_else(out_of_range)?);
    if !rest.is_empty() {
        date.push(Value::string(rest));
    }
    Ok(date.into_iter().collect())
}

fn is_space(character: char) -> bool {
    character.is_ascii_whitespace()
}

struct Parser<'a> {
    rest: &'a str,
    fields: Fields,
    /// The format has given a year, a month or a day, from which the other fields of a day follow.
    has_date: bool,
    has_12_hours: bool,
    is_afternoon: bool,
}

impl Parser<'_> {
    fn read(&mut self, format: &str) -> Option<()> {
        let mut format = format.chars();
        while let Some(character) = format.next() {
            match character {
                // The flags of padding and case matter only to `strftime`.
                '%' => self.directive(format.find(|flag| !"-_0^#".contains(*flag))?)?,
                _ if is_space(character) => self.skip(is_space),
                _ => self.rest = self.rest.strip_prefix(character)?,
            }
        }
        Some(())
    }

    fn directive(&mut self, letter: char) -> Option<()> {
        self.has_date |= "YymbBhde".contains(letter);
        match letter {
            'Y' => self.fields[YEAR] = self.number(0, 9999)?,
            // Two digits stand for the years from 1969 to 2068.
            'y' => self.fields[YEAR] = 1969 + (self.number(0, 99)? + 31) % 100,
            'm' => self.fields[MONTH] = self.number(1, 12)? - 1,
            'b' | 'B' | 'h' => self.fields[MONTH] = self.name(MONTHS)?,
            'd' | 'e' => self.fields[DAY] = self.number(1, 31)?,
            'j' => self.fields[DAY_OF_YEAR] = self.number(1, 366)? - 1,
            'a' | 'A' => self.fields[WEEKDAY] = self.name(WEEKDAYS)?,
            'H' | 'k' => {
                self.fields[HOUR] = self.number(0, 23)?;
                self.has_12_hours = false;
            }
            'I' | 'l' => {
                self.fields[HOUR] = self.number(1, 12)? % 12;
                self.has_12_hours = true;
            }
            'p' => self.is_afternoon = self.name("AM PM")? == 1,
            'M' => self.fields[MINUTE] = self.number(0, 59)?,
            'S' => self.fields[SECOND] = self.number(0, 61)?,
            's' => self.fields = fields_at(self.number(0, 999_999_999_999)?)?,
            // jq reads a zone or an offset, and does not apply it.
            'Z' => {
                self.skip(is_space);
                self.skip(|character| !is_space(character));
            }
            'z' => self.offset()?,
            'F' => self.read("%Y-%m-%d")?,
            'D' | 'x' => self.read("%m/%d/%y")?,
            'T' | 'X' => self.read("%H:%M:%S")?,
            'R' => self.read("%H:%M")?,
            'r' => self.read("%I:%M:%S %p")?,
            'c' => self.read("%a %b %e %T %Y")?,
            'n' | 't' => self.skip(is_space),
            '%' => self.rest = self.rest.strip_prefix('%')?,
            _ => return None,
        }
        Some(())
    }

    fn skip(&mut self, is_skipped: impl Fn(char) -> bool) {
        self.rest = self.rest.trim_start_matches(is_skipped);
    }

    /// Reads digits for as long as one more could keep the number within `most`.
    fn number(&mut self, least: i64, most: i64) -> Option<i64> {
        self.skip(is_space);
        let mut number = None;
        for digit in self.rest.bytes().take(most.ilog10() as usize + 1) {
            let tens = number.unwrap_or(0) * 10;
            if !digit.is_ascii_digit() || tens > most {
                break;
            }
            number = Some(tens + i64::from(digit - b'0'));
            self.rest = &self.rest[1..];
        }
        number.filter(|number| (least..=most).contains(number))
    }

    /// Reads one of the names or its first three letters, in any case. Returns its index.
    fn name(&mut self, names: &str) -> Option<i64> {
        for (index, name) in (0..).zip(names.split(' ')) {
            for spelling in [name, name.get(..3).unwrap_or(name)] {
                if let Some((start, rest)) = self.rest.split_at_checked(spelling.len())
                    && start.eq_ignore_ascii_case(spelling)
                {
                    self.rest = rest;
                    return Some(index);
                }
            }
        }
        None
    }

    /// Reads `Z`, `+02`, `+0200` or `+02:00`.
    fn offset(&mut self) -> Option<()> {
        self.skip(is_space);
        if let Some(rest) = self.rest.strip_prefix('Z') {
            self.rest = rest;
            return Some(());
        }
        self.rest = self.rest.strip_prefix(['+', '-'])?;
        self.number(0, 99)?;
        let minutes = self.rest.strip_prefix(':').unwrap_or(self.rest);
        if minutes.starts_with(|next: char| next.is_ascii_digit()) {
            self.rest = minutes;
            self.number(0, 59)?;
        }
        Some(())
    }

    /// Fills in the fields that follow from those that were read.
    fn finish(&self) -> Option<Fields> {
        let mut fields = self.fields;
        if self.has_12_hours && self.is_afternoon {
            fields[HOUR] += 12;
        }
        if !self.has_date {
            return Some(fields);
        }
        let new_year = seconds_at(&[fields[YEAR], 0, 1, 0, 0, 0, 0, 0])?;
        if fields[DAY] == 0 && fields[DAY_OF_YEAR] != NO_DAY_OF_YEAR {
            let day = fields_at(new_year + fields[DAY_OF_YEAR] * 86_400)?;
            fields[MONTH] = day[MONTH];
            fields[DAY] = day[DAY];
        }
        let midnight = seconds_at(&[fields[YEAR], fields[MONTH], fields[DAY], 0, 0, 0, 0, 0])?;
        if fields[WEEKDAY] == NO_WEEKDAY {
            fields[WEEKDAY] = fields_at(midnight)?[WEEKDAY];
        }
        if fields[DAY_OF_YEAR] == NO_DAY_OF_YEAR {
            fields[DAY_OF_YEAR] = (midnight - new_year) / 86_400;
        }
        Some(fields)
    }
}
